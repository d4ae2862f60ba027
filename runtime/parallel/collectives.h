// Differentiable collectives. Each is a pair of moves: one for the tensor, and one for its gradient
// on the way back. Every member must run both, so the result must reach the loss on all or on none.
#pragma once

#include "runtime/comm/comm.h"

typedef enum {
    RK_KEEP,        // nothing moves
    RK_SUM_ALL,     // all-reduce
    RK_GATHER,      // all-gather: the members' tensors, joined along the axis
    RK_SUM_SCATTER, // reduce-scatter: this member's equal part, along the axis, of the sum
    RK_SPLIT,       // this member's equal part of its own tensor; nothing moves
} rk_move;

typedef struct {
    rk_group *group;
    rk_move forward, backward;
    int axis; // from the end if negative
    rk_location where;
} rk_passage;

rk_tensor *rk_pass_through(rk_context *ctx, rk_tensor *x, rk_passage passage);

// clang-format off
#define RK_PASS(ctx, group, x, axis, forward, backward) \
    rk_pass_through(ctx, x, (rk_passage){group, forward, backward, axis, RK_HERE})

// Where each member goes on to a loss of its own, and the job's loss is their sum.
#define rk_summed(ctx, group, x)              RK_PASS(ctx, group, x, 0, RK_SUM_ALL, RK_SUM_ALL)
#define rk_gathered(ctx, group, x, axis)      RK_PASS(ctx, group, x, axis, RK_GATHER, RK_SUM_SCATTER)
#define rk_sum_scattered(ctx, group, x, axis) RK_PASS(ctx, group, x, axis, RK_SUM_SCATTER, RK_GATHER)

// Where all members compute one and the same loss: from a tensor that all have alike to work that
// they divide, and back.
#define rk_fan_out(ctx, group, x)             RK_PASS(ctx, group, x, 0, RK_KEEP, RK_SUM_ALL)
#define rk_fan_in(ctx, group, x)              RK_PASS(ctx, group, x, 0, RK_SUM_ALL, RK_KEEP)
#define rk_split(ctx, group, x, axis)         RK_PASS(ctx, group, x, axis, RK_SPLIT, RK_GATHER)
#define rk_rejoin(ctx, group, x, axis)        RK_PASS(ctx, group, x, axis, RK_GATHER, RK_SPLIT)
// clang-format on

// An all-to-all of x's rows, with splits as for rk_all_to_all, which are copied. The gradient takes
// the reverse exchange, so x must need one on all members or on none, also where it is empty.
#define rk_exchanged(ctx, ...) rk_exchanged_at(ctx, __VA_ARGS__, RK_HERE)
rk_tensor *rk_exchanged_at(rk_context *ctx, rk_group *group, rk_tensor *x,
                           const int64_t *receive_rows, const int64_t *send_rows,
                           rk_location where);
