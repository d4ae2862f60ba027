// One transfer on its way through MPI. Its data is staged in host memory, so any device will do.
#pragma once

#include "runtime/comm/mpi/notes.h"

typedef struct {
    rk_transfer *transfer;
    const rk_request *request; // the transfer's
    rk_note about;             // its group, sequence and signature, for the notes
    void *part, *all;          // staging for the request's two tensors
    bool eager;                // a send that does not wait, or the receive of one
    bool moving;               // whether `operation` has been started
    MPI_Request operation;
} rk_flight;

// Reads what the transfer gives, and tells its peers that it has begun. `tag` is unique among this
// rank's receives in flight.
void rk_flight_begin(rk_flight *flight, rk_context *ctx, rk_mailbox *mailbox, rk_transfer *transfer,
                     int64_t eager, int tag);

// Does what has become possible. True once the transfer has ended and its result is written.
bool rk_flight_advance(rk_flight *flight, rk_context *ctx, rk_mailbox *mailbox);

// An unfinished flight can be closed only once no rank can move: then no data is under way.
void rk_flight_close(rk_flight *flight, rk_mpi *mpi);
