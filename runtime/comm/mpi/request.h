// One transfer on its way through MPI. MPI works on a tensor in host memory where it lies, and on
// a copy of any other.
#pragma once

#include "runtime/comm/mpi/control_message.h"

// Where MPI finds a tensor.
typedef struct {
    void *bytes;
    rk_memory *own; // retained; NULL if `bytes` is a copy
} rk_mpi_buffer;

typedef struct {
    rk_transfer *transfer;
    const rk_request *request; // the transfer's
    rk_mpi_buffer part, all;   // for the request's two tensors
    int *split_arrays;         // [4, group->size]: an all-to-all's counts and displacements
    bool eager;                // a send that does not wait, or the receive of one
    bool moving;               // whether `operation` has been started
    MPI_Request operation;
    rk_control_message about; // its group, sequence and signature
} rk_mpi_request;

// Reads what the transfer gives, and tells its peers that it has begun. `tag` is unique among this
// rank's receives in flight.
void rk_mpi_request_begin(rk_mpi_request *self, rk_context *ctx, rk_mailbox *mailbox,
                          rk_transfer *transfer, int64_t eager, int tag);

// Does what has become possible. True once the transfer has ended and its result is written.
bool rk_mpi_request_advance(rk_mpi_request *self, rk_context *ctx, rk_mailbox *mailbox);

// An unfinished request can be closed only once no rank can move: then no data is under way.
void rk_mpi_request_close(rk_mpi_request *self, rk_mpi *mpi);
