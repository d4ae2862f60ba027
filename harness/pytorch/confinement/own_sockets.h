// Telling a run's own sockets from the services that share its network.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "runtime/base/array.h"
#include "runtime/base/path.h"

typedef struct {
    rk_path folder;            // the only one in which the run can make a socket
    rk_path channel;           // one more that it may reach
    RK_ARRAY(ino_t) listeners; // that its processes have made
} rk_own_sockets;

// The process is about to listen on this descriptor of its own.
void rk_note_listener(rk_own_sockets *own, pid_t process, int descriptor);

// Whether the process may connect to this address, whose unused bytes are zero.
bool rk_is_own_socket(const rk_own_sockets *own, pid_t process,
                      const struct sockaddr_storage *address);
