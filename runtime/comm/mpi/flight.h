// One transfer on its way through MPI. MPI works on a tensor in host memory where it lies, and on
// a copy of any other.
#pragma once

#include "runtime/comm/mpi/notes.h"

// Where MPI finds a tensor.
typedef struct {
    void *bytes;
    rk_memory *own; // retained; NULL if `bytes` is a copy
} rk_flight_buffer;

typedef struct {
    rk_transfer *transfer;
    const rk_request *request;  // the transfer's
    rk_flight_buffer part, all; // for the request's two tensors
    bool eager;                 // a send that does not wait, or the receive of one
    bool moving;                // whether `operation` has been started
    MPI_Request operation;
    rk_note about; // its group, sequence and signature, for the notes
} rk_flight;

// Reads what the transfer gives, and tells its peers that it has begun. `tag` is unique among this
// rank's receives in flight.
void rk_flight_begin(rk_flight *flight, rk_context *ctx, rk_mailbox *mailbox, rk_transfer *transfer,
                     int64_t eager, int tag);

// Does what has become possible. True once the transfer has ended and its result is written.
bool rk_flight_advance(rk_flight *flight, rk_context *ctx, rk_mailbox *mailbox);

// An unfinished flight can be closed only once no rank can move: then no data is under way.
void rk_flight_close(rk_flight *flight, rk_mpi *mpi);
