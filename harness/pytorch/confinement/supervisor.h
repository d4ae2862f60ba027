// A thread that answers the system calls which the filter cannot decide by their numbers alone.
//
// It lets a run connect only to its own sockets, and gives it a /dev/shm of its own for the locks
// and tensors that its processes share. It guards against accidents, and not against a program that
// changes an argument while the call is being looked at.
#pragma once

#include "runtime/base/path.h"

typedef struct rk_supervisor rk_supervisor;

// Makes what it needs in the scratch folder. `channel` is one more socket to allow, or NULL. Close
// it whether or not this succeeds. Closing NULL does nothing.
rk_status rk_supervisor_open(rk_supervisor **supervisor, const char *scratch, const char *channel,
                             rk_error *error);
void rk_supervisor_close(rk_supervisor *supervisor);

// Starts the thread. Do not fork until it is closed: the child could inherit a lock that it holds.
rk_status rk_supervisor_start(rk_supervisor *supervisor, rk_error *error);

// Where a filtered process sends the descriptor of its calls, and the one folder that it may write.
rk_path rk_supervisor_socket_in(const char *scratch);
rk_path rk_writable_folder_in(const char *scratch);
