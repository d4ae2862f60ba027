// The transfers of one entry that go by a carrier, cut into shipments that all their parties queue
// in one order.
//
// A collective is one shipment, agreed as for MPI. A batch is not: its messages must move whichever
// peers come, and a carrier's stream runs one shipment at a time. So there is one for each peer:
//
//   1. The higher rank of the two announces its messages.
//   2. The lower rank offers those that it can meet, and starts nothing else until it has an
//   answer.
//   3. The higher rank accepts once it has no offer of its own outstanding. Both queue the
//   shipment.
//
// At that moment both are between shipments, so these moments order all the job's shipments. And a
// rank only ever waits for the answer of a higher one that has come, so no such waits form a cycle.
#pragma once

#include "runtime/comm/mpi/carrier.h"
#include "runtime/comm/mpi/notes.h"

// Set the first three fields, and leave the rest zero.
typedef struct {
    const rk_carrier *carrier;
    rk_mailbox *mailbox;
    int64_t eager;

    enum { RK_CONVOY_FREE, RK_CONVOY_OFFERING, RK_CONVOY_SHIPPING } stage;
    rk_shipment shipment;
    int pair[2]; // the members of a shipment of messages, lower first
} rk_convoy;

// A send that does not wait has to be kept somewhere meanwhile, so it goes by MPI, as a letter.
bool rk_goes_by_convoy(const rk_convoy *convoy, const rk_transfer *transfer);

// Both work on `comm->current`. The second does what has become possible.
void rk_convoy_begin(rk_convoy *convoy, rk_comm *comm);
void rk_convoy_advance(rk_convoy *convoy, rk_comm *comm);

void rk_convoy_close(rk_convoy *convoy);
