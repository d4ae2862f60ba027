// Unix sockets that have a path of any length, and descriptors sent through them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

// Each returns a new socket of this type that is closed on exec, or -1 with errno set.
int rk_bind_socket(const char *path, int type);
int rk_connect_socket(const char *path, int type);

// Sends all the bytes, at least one, and with them the descriptor unless that is -1.
bool rk_send_with_descriptor(int socket, const void *bytes, size_t size, int descriptor);

// Waits for that many bytes. `*descriptor` is -1 if none came; otherwise it is closed on exec.
bool rk_receive_with_descriptor(int socket, void *bytes, size_t size, int *descriptor);
