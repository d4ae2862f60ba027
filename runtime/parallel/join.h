// DDP over ranks with uneven amounts of data. A rank that has run out has "joined": it shadows the
// collectives of those that are still active, and takes the same updates.
//
//     for each of this rank's microbatches:
//         rk_join_begin_pass(ctx, join, reduces);
//         forward and backward
//         if (reduces)
//             rk_ddp_finish(ctx, ddp), and update
//     while (rk_join_shadow(ctx, join))
//         update
//
// All end with the same parameters, buffers and optimizer state, and may then start over. Gradients
// are still divided by the size of the whole group.
#pragma once

#include "runtime/parallel/ddp.h"

typedef enum {
    RK_JOINED,      // the rank runs no more passes
    RK_ACCUMULATES, // its next pass is a no-sync one
    RK_REDUCES,     // its next pass ends in a reduction
} rk_join_intent;

// Every member takes these before each pass, joined or not.
typedef struct {
    // The index of the first active member, or the size of the group if all have joined.
    int (*roll_call)(rk_context *ctx, rk_group *group, rk_join_intent intent);
    // Whether the active members' pass ends in a reduction.
    bool (*will_reduce)(rk_context *ctx, rk_group *group, rk_join_intent intent);
} rk_join_steps;

extern const rk_join_steps rk_default_join_steps;

typedef struct rk_join rk_join;

// Fails with RK_UNSUPPORTED for a model that communicates by itself.
rk_join *rk_join_new(rk_context *ctx, rk_ddp *ddp, const rk_join_steps *steps);

// Call it before each forward. Broadcasts the buffers of the first member that ran the previous
// pass, and arms DDP if this one reduces. The active members must agree on that.
rk_status rk_join_begin_pass(rk_context *ctx, rk_join *join, bool reduces);

// Shadows passes until one has reduced, and returns true with the averaged gradients in place.
// What this rank had accumulated when it ran out is in them. False once all have joined, or after a
// failure.
bool rk_join_shadow(rk_context *ctx, rk_join *join);
