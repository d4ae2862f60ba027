// Cuts a queue entry's transfers into NCCL groups, which all their ranks launch in the same order.
//
// A collective is one NCCL group, after the same handshake as for MPI. A batch of sends and
// receives is not: its messages must move whichever peers come, and a device transport's stream
// runs one NCCL group at a time. So a batch has one for each peer:
//
//   1. The higher rank of the two announces its messages.
//   2. The lower rank offers those that it can match, and starts nothing else until it is answered.
//   3. The higher rank accepts once it has no offer of its own outstanding. Both then launch.
//
// At that moment both are between NCCL groups, so these moments order all of the job's. And a rank
// only ever waits for the answer of a higher one that has come, so no such waits form a cycle.
#pragma once

#include "runtime/comm/mpi/control_message.h"
#include "runtime/comm/mpi/device_transport.h"

// Set the first three fields, and leave the rest zero.
typedef struct {
    const rk_device_transport *device_transport;
    rk_mailbox *mailbox;
    int64_t eager;

    enum { RK_ORDER_FREE, RK_ORDER_OFFERING, RK_ORDER_LAUNCHING } stage;
    rk_nccl_group nccl_group;
    int pair[2]; // the members of an NCCL group of messages, lower first
} rk_batch_order;

// An eager send has to be kept somewhere until it is received, so it goes by MPI.
bool rk_uses_device_transport(const rk_batch_order *order, const rk_transfer *transfer);

// Both work on `comm->current`. The second does what has become possible.
void rk_batch_order_begin(rk_batch_order *order, rk_comm *comm);
void rk_batch_order_advance(rk_batch_order *order, rk_comm *comm);

void rk_batch_order_close(rk_batch_order *order);
