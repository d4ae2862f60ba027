// The socket to which a job's probes connect. Each sends a JSON object per line.
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "runtime/base/array.h"
#include "runtime/base/path.h"

typedef struct {
    int socket;
    pid_t process;
    char *unread; // a line that is not yet whole
    size_t unread_size;

    // For whoever takes its messages; both start at 0.
    bool has_greeted;
    int world, rank;
} rk_connection;

// Zeroed, it is closed.
typedef struct {
    rk_path path;
    int listener;
    int events;                          // readable when there is something to read
    RK_ARRAY(rk_connection) connections; // oldest first
} rk_channel;

// Close it whether or not this succeeds.
rk_status rk_channel_open(rk_channel *channel, rk_path path, rk_error *error);
void rk_channel_close(rk_channel *channel);

// The message is borrowed. It is NULL at the connection's end.
typedef rk_status rk_on_message(void *user, rk_connection *connection, json_t *message,
                                rk_error *error);

// Hands over what has arrived, an older connection's first, and never waits. RK_INVALID if
// something is not JSON.
rk_status rk_channel_read(rk_channel *channel, rk_on_message *on_message, void *user,
                          rk_error *error);

// Asks every probe to wait before its next optimizer step, or to go on.
void rk_channel_set_paused(const rk_channel *channel, bool is_paused);
