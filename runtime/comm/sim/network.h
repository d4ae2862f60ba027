// The simulated network: finds queue entries that can meet, and carries them out.
#pragma once

#include "runtime/comm/queue.h"

// A send that did not wait, in the network's own memory.
typedef struct rk_eager_send {
    struct rk_eager_send *next;
    uint64_t group;
    int sender;
    int64_t sequence;
    rk_signature signature;
    rk_view contents;
} rk_eager_send;

typedef struct {
    rk_comm *comm; // NULL until the rank first posts, and after it has left
    rk_eager_send *eager_sends;
    bool stirred; // whether it is on the list of queues to look at again
    int arrived; // if it leads the collective at its queue's head: the first members, who have come
} rk_endpoint;

typedef struct {
    int world_size;
    int64_t eager;
    rk_endpoint *endpoints; // [world_size]
    int *stirred;           // [world_size]
    int stirred_count;
    const rk_request **sides; // [world_size]: the members' sides of one collective
    int64_t *filled;          // [world_size]: how much of each output an all-to-all has written
    // Told of each rank that has had a transfer end.
    void (*wake)(void *self, int rank);
    void *self;
    rk_heap heap;      // its own and the ranks'
    rk_device scratch; // for eager sends and partial sums, outside every rank's budget
    rk_error error;    // a device's failure, after which nothing moves
} rk_network;

// Close the network whether or not this succeeds. The caller then sets `wake`.
rk_status rk_network_open(rk_network *network, int world_size, int64_t eager, rk_error *error);
void rk_network_close(rk_network *network);

// Notes that this rank's queue has grown. Nothing moves yet.
void rk_network_notice(rk_network *network, rk_comm *comm);

// Does everything that has become possible.
void rk_network_progress(rk_network *network);

// Moves the data of a collective. `requests` has each member's, in the group's order.
void rk_network_run_collective(rk_network *network, const rk_request *const *requests, int size);

// Both do nothing once the network has failed. Release the view's memory when done.
rk_view rk_network_scratch(rk_network *network, rk_dtype dtype, int64_t count);
void rk_network_copy(rk_network *network, rk_view out, rk_view in);
