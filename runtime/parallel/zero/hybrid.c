#include "runtime/parallel/zero/hybrid.h"

#include "runtime/parallel/ddp.h"

// The first group gets the first rank's state, and then each of its ranks passes that to its
// copies.
static rk_status within_and_then_across(rk_context *ctx, rk_hybrid_groups groups,
                                        rk_module *model) {
    rk_broadcast_state(ctx, groups.shards, model);
    return rk_broadcast_state(ctx, groups.replicas, model);
}

static rk_status all_reduce(rk_context *ctx, rk_hybrid_groups groups, rk_tensor *gradient) {
    return rk_all_reduce(ctx, groups.replicas, gradient, RK_SUM);
}

const rk_hybrid_steps rk_default_hybrid_steps = {
    .broadcast_state = within_and_then_across,
    .sum_replicas = all_reduce,
};
