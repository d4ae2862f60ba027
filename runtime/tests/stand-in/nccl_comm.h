// Communicators, all of them non-blocking.
#pragma once

#include "runtime/tests/stand-in/handle.h"
#include "runtime/tests/stand-in/nccl_board.h"
#include "runtime/tests/stand-in/stream.h"

#pragma GCC visibility push(hidden)

// The call that a communicator is in progress with. Only polling ends it.
typedef enum { RK_COMM_IDLE, RK_COMM_JOINING, RK_COMM_ISSUING, RK_COMM_FINALIZING } rk_comm_task;

struct ncclComm {
    rk_handle_kind kind;
    ncclUniqueId id;
    rk_board *board;
    int size, rank, gpu;
    rk_comm_task task;
    bool polled;        // since the task began; the first poll never ends a task
    bool doomed;        // it has been given the operation that RANKLE_STAND_IN_FAULT names
    ncclResult_t error; // lasts until the communicator is aborted
    int unfinished;     // operations
    unsigned connected; // a bit for each kind of operation that it has been given
    double busy_until;  // with connecting
    rk_mark latest;     // the end of its latest operation to reach a stream
};

// Returns ncclInProgress.
ncclResult_t rk_comm_begin(ncclComm_t comm, rk_comm_task task);

// The first operation of a kind stays in progress while it makes its connections.
void rk_comm_connect(ncclComm_t comm, rk_nccl_kind kind);

// Returns the error, which the communicator keeps if there is one. The reason must be static.
ncclResult_t rk_comm_fail(ncclComm_t comm, ncclResult_t error, const char *reason);

// Success if the communicator can be given something to do.
ncclResult_t rk_comm_check_ready(ncclComm_t comm);

#pragma GCC visibility pop
