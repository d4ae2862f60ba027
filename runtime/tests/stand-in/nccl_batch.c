#include "runtime/tests/stand-in/nccl_batch.h"

#include <stdlib.h>

#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/report.h"

typedef struct batch {
    rk_work work;
    struct batch *next;
    bool queued; // from then on its stream owns it
    rk_mark end;
    int count;
    rk_nccl_operation members[];
} batch;

// Those that are not over, in order of issue.
static batch *batches;

// Loops with `member` pointing at each operation that is not over.
#define EACH_LIVE(member, b)                                                                       \
    for (rk_nccl_operation *member = (b)->members; member < (b)->members + (b)->count; member++)   \
        if (member->comm)

static batch **link_to(const batch *b) {
    batch **link = &batches;
    while (*link != b)
        link = &(*link)->next;
    return link;
}

static bool is_over(batch *b) {
    EACH_LIVE(member, b) {
        return false;
    }
    return true;
}

static bool run_batch(rk_work *work) {
    batch *b = (batch *)work;
    for (bool moved = true; moved;) {
        moved = false;
        EACH_LIVE(member, b) {
            moved |= rk_nccl_step(member);
        }
    }
    if (!is_over(b))
        return false;
    *link_to(b) = b->next;
    return true;
}

void rk_batch_issue(const rk_nccl_operation *operations, int count) {
    batch *b = rk_zeroed(sizeof *b + (size_t)count * sizeof *operations);
    b->work.run = run_batch;
    b->count = count;
    for (int i = 0; i < count; i++) {
        b->members[i] = operations[i];
        rk_nccl_issue(&b->members[i]);
        rk_comm_begin(operations[i].comm, RK_COMM_ISSUING);
    }
    *link_to(NULL) = b;
}

static void check_buffers_remain(const rk_nccl_operation *o) {
    if ((o->from_bytes && !rk_arena_holds(o->comm->gpu, o->from, o->from_bytes)) ||
        (o->to_bytes && !rk_arena_holds(o->comm->gpu, o->to, o->to_bytes)))
        rk_violation("a buffer of %s is freed while the call is in progress",
                     rk_nccl_name(o->terms.kind));
}

// As in NCCL, the streams of a group wait for each other, and a communicator's operations run in
// order even on different streams.
static bool try_to_queue(batch *b) {
    cudaStream_t stream = NULL;
    EACH_LIVE(member, b) {
        if (member->comm->error || !rk_nccl_is_connected(member))
            return false;
        stream = member->stream;
    }
    EACH_LIVE(member, b) {
        check_buffers_remain(member);
        rk_stream_push_wait(stream, rk_stream_end(member->stream));
        rk_stream_push_wait(stream, member->comm->latest);
    }
    rk_stream_push(stream, &b->work);
    b->queued = true;
    b->end = rk_stream_end(stream);
    EACH_LIVE(member, b) {
        rk_stream_push_wait(member->stream, b->end);
        member->comm->latest = b->end;
    }
    return true;
}

bool rk_batches_try_to_queue(ncclComm_t comm) {
    for (batch *b = batches; b; b = b->next) {
        EACH_LIVE(member, b) {
            if (member->comm == comm && !b->queued)
                return try_to_queue(b);
        }
    }
    return true;
}

static bool is_awaited(batch *b) {
    EACH_LIVE(member, b) {
        if (rk_nccl_is_awaited(member))
            return true;
    }
    return false;
}

static int count_batches(void) {
    int count = 0;
    for (const batch *b = batches; b; b = b->next)
        count++;
    return count;
}

// Running a stream may end any batch, and then the search starts again.
void rk_batches_serve_peers(void) {
    for (batch *b = batches; b;) {
        batch *next = b->next;
        if (is_awaited(b) && (b->queued || try_to_queue(b))) {
            int before = count_batches();
            rk_mark_approach(b->end);
            if (count_batches() != before)
                next = batches;
        }
        b = next;
    }
}

void rk_batches_cancel(ncclComm_t comm) {
    for (batch **link = &batches; *link;) {
        batch *b = *link;
        EACH_LIVE(member, b) {
            if (member->comm == comm)
                rk_nccl_end(member);
        }
        if (b->queued || !is_over(b)) {
            link = &b->next;
        } else {
            *link = b->next;
            free(b);
        }
    }
}
