// Tensors between pipeline ranks. The receiver does not know their shapes, so a parcel, the tensors
// of one block call, travels as a header for each and then the data of each. Nothing names a
// tensor on the way: both ends must list a parcel in the same order.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/parallel/pipeline/block.h"

typedef struct {
    int peer;
    rk_tensor *tensor;   // NULL stands for an absent gradient
    bool differentiable; // whether the sender's tensor needs a gradient
} rk_parcel_item;

// One message between stages.
typedef struct {
    rk_parcel_item items[RK_MAX_PORTS];
    int count;
    rk_location where; // for the ledger
} rk_parcel;

typedef struct {
    rk_group *group;
    RK_ARRAY(rk_request) outbox; // their tensors are retained
    rk_ticket last_batch;
} rk_wire;

void rk_wire_close(rk_wire *wire);

// Only fills the outbox, so that consecutive parcels leave together.
rk_status rk_wire_queue(rk_context *ctx, rk_wire *wire, const rk_parcel *parcel);

// Posts the outbox as one batch. It waits only for the batch before, whose tensors a rank that
// never receives would otherwise hold to the end of the step.
rk_status rk_wire_drain(rk_context *ctx, rk_wire *wire);

// Drains, and waits until everything has been sent.
rk_status rk_wire_flush(rk_context *ctx, rk_wire *wire);

// Given the items' peers, fills in the rest. The tensors have no history.
rk_status rk_wire_receive(rk_context *ctx, rk_wire *wire, rk_parcel *parcel);
