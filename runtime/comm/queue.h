// A rank's queue of communication, and the table through which a backend moves it along.
#pragma once

#include "runtime/comm/commons.h"
#include "runtime/comm/ledger.h"

typedef struct {
    rk_request request; // its tensors are retained
    int64_t sequence;
    int ledger_index;
    bool done;
} rk_transfer;

// One entry of the queue: a collective, or a batch of sends and receives.
typedef struct rk_work {
    struct rk_work *next;
    rk_ticket ticket;
    int count, unfinished;
    rk_transfer transfers[]; // followed by the splits of an all-to-all
} rk_work;

typedef struct rk_comm rk_comm;

// A backend works on `comm->current` alone. It moves nothing between signatures that conflict:
// those stay unfinished, for the checks to find in the ledgers.
typedef struct {
    void *self;
    // The queue has grown by one entry.
    void (*progress)(void *self, rk_comm *comm);
    // Returns once `work` has ended, or with the reason why it never will.
    rk_status (*wait)(void *self, rk_comm *comm, const rk_work *work, rk_error *error);
    // The rank is ending: forget its queue.
    void (*leave)(void *self, rk_comm *comm);
    rk_commons *commons; // if the process has other ranks too; it outlives them
    // Optional: returns once no other rank can move.
    void (*stall)(void *self);
    // Room for the rank's state. The backend provides it, since a rank's stack may be out of reach.
    struct rk_rank_state *state;
    // The rank's stack, if other ranks use it while this one waits.
    const void *shared_stack;
    size_t shared_stack_bytes;
} rk_transport;

typedef struct {
    int64_t collectives, messages; // posted; a message is a send
    int64_t bytes;  // of its sends and its own parts of collectives, once they have ended
    double seconds; // spent posting and waiting
} rk_traffic;

struct rk_comm {
    rk_context *ctx;
    int world_size;
    rk_transport transport;
    rk_commons *commons; // the transport's, or else the rank's own
    RK_ARRAY(rk_group *) groups;
    int new_group_calls;

    rk_work *oldest;  // not yet waited for
    rk_work *current; // the first that has not ended, or NULL
    rk_work *newest;
    rk_ticket last_ticket;
    rk_ticket announced; // by rk_announce_wait
    bool waits_next;     // the newest entry is being posted by a blocking call
    int ledger_length;
    rk_traffic traffic;
};

typedef struct rk_rank_state {
    rk_context context;
    rk_comm comm;
} rk_rank_state;

// For the backend to call on a transfer of `comm->current`, which moves on once all are done.
void rk_transfer_complete(rk_comm *comm, rk_transfer *transfer);

// For a backend to say which entry holds the rank up, or with 0 that none does.
void rk_announce_wait(rk_comm *comm, rk_ticket ticket);

// For a backend's `wait` to fail with, once no rank can move.
rk_status rk_work_never_ends(const rk_work *work, rk_error *error);

// Whether a message of this size goes without waiting for its receiver.
static inline bool rk_is_eager(int64_t bytes, int64_t eager) {
    return eager > 0 && bytes <= eager;
}

// Leaves the transport, and frees the groups and whatever is still queued.
void rk_comm_close(rk_comm *comm);
