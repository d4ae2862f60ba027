// A device transport moves tensors from device to device, while MPI only arranges what moves when.
//
// It queues work, and the host does not wait for that. It is given only what all sides have
// agreed to, in an order that is the same on all of them, so what it has queued always ends.
#pragma once

#include "runtime/comm/queue.h"

// What the members of a new communicator find each other by.
typedef struct {
    char bytes[128];
} rk_communicator_id;

// What is launched as one, as between ncclGroupStart and ncclGroupEnd: a collective, or some
// messages between two ranks.
typedef struct {
    const int *members; // ranks of the world: the collective's group, the two, or one for itself
    int size, index;    // `index` is this rank's place among them
    rk_communicator_id key;
    const rk_work *work;
    RK_ARRAY(rk_transfer *) transfers; // of that entry, in the order that all sides list them
} rk_nccl_group;

// What a device transport tells its rank.
typedef struct {
    // Again and again while the host waits for a device, and then once with `is_over`.
    void (*device_wait)(void *self, bool is_over);
    // Around the making of a communicator or of its connections, which may take far longer than a
    // whole job.
    void (*set_up)(void *self, bool begins);
    void *self;
} rk_device_transport_client;

// The first failure stays, and `error` shows it. Calls after it do nothing.
typedef struct {
    void *self;
    const rk_error *error;

    void (*begin_job)(void *self, rk_device_transport_client client);
    void (*end_job)(void *self);

    // An entry's life. Its transfers come after the computation before `posted`, and the
    // computation after `awaited` comes after them. Entries pass each point in the order of their
    // tickets.
    void (*posted)(void *self, const rk_work *work);
    void (*ended)(void *self, const rk_work *work);
    void (*awaited)(void *self, const rk_work *work);

    // The first member fills in the key, which it then tells the others.
    void (*prepare)(void *self, rk_nccl_group *nccl_group);
    // Never blocks. Call it until it says that the NCCL group is queued.
    bool (*launch)(void *self, const rk_nccl_group *nccl_group);

    // All transfers and computation so far come before all that follow.
    void (*fence)(void *self);
    // Looks for failures of work that has been queued.
    void (*watch)(void *self);
} rk_device_transport;
