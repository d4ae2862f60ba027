// A carrier moves tensors from device to device, while MPI only arranges what moves when.
//
// It queues work, and the host does not wait for that. It is given only what all parties have
// agreed to, in an order that is the same on all of them, so what it has queued always ends.
#pragma once

#include "runtime/comm/queue.h"

// What the members of a new communicator find each other by.
typedef struct {
    char bytes[128];
} rk_meeting_key;

// One collective, or some messages between two ranks.
typedef struct {
    const int *members; // ranks of the world: the collective's group, the two, or one for itself
    int size, index;    // `index` is this rank's place among them
    rk_meeting_key key;
    const rk_work *work;
    RK_ARRAY(rk_transfer *) transfers; // of that entry, in the order that all parties list them
} rk_shipment;

// What a carrier tells its rank.
typedef struct {
    // Again and again while the host waits for a device, and then once with `is_over`.
    void (*device_wait)(void *self, bool is_over);
    // Around the making of a communicator, which may take far longer than a whole job.
    void (*set_up)(void *self, bool begins);
    void *self;
} rk_carrier_client;

// The first failure stays, and `error` shows it. Calls after it do nothing.
typedef struct {
    void *self;
    const rk_error *error;

    void (*begin_job)(void *self, rk_carrier_client client);
    void (*end_job)(void *self);

    // An entry's life. Its transfers come after the computation before `posted`, and the
    // computation after `awaited` comes after them. Entries pass each point in the order of their
    // tickets.
    void (*posted)(void *self, const rk_work *work);
    void (*ended)(void *self, const rk_work *work);
    void (*awaited)(void *self, const rk_work *work);

    // The first member fills in the key, which it then tells the others.
    void (*prepare)(void *self, rk_shipment *shipment);
    // Never blocks. Call it until it says that the shipment is queued.
    bool (*ship)(void *self, const rk_shipment *shipment);

    // All transfers and computation so far come before all that follow.
    void (*fence)(void *self);
    // Looks for failures of work that has been queued.
    void (*watch)(void *self);
} rk_carrier;
