#include "cases/ddp-reducer/loaded_on_first_rank.h"

// A buffer is marked once it has been sent, so that nested wrappers don't send it again. Here one
// mark stands for them all.
static rk_status sync_module_states(rk_context *ctx, rk_group *group, rk_module *model,
                                    bool *buffers_are_synced) {
    if (!*buffers_are_synced)
        rk_broadcast_slots(ctx, group, rk_held_slots(ctx, model, RK_BUFFER), 0);
    *buffers_are_synced = true;
    return rk_broadcast_slots(ctx, group, rk_held_slots(ctx, model, RK_PARAMETER), 0);
}

static rk_status sync_twice_with_one_mark(rk_context *ctx, rk_hybrid_groups groups,
                                          rk_module *model) {
    bool buffers_are_synced = false;
    sync_module_states(ctx, groups.shards, model, &buffers_are_synced);
    return sync_module_states(ctx, groups.replicas, model, &buffers_are_synced);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.hybrid.broadcast_state = sync_twice_with_one_mark;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!topology->zero || !topology->shard)
        return rk_hides("without hybrid sharding one broadcast reaches all ranks, and there is no "
                        "second to skip the buffers");
    if (topology->dp <= topology->shard)
        return rk_hides("there is only one replica, which the first broadcast covers");
    return rk_shows_unless(
        topology->batch <= topology->shard,
        "only the first replica has rows to normalise, and its statistics are the right ones");
}

RK_CASE({
    .name = "hsdp-second-broadcast-skips-synced-buffers",
    .family = "hybrid-sharding",
    .summary = "Rank 0's buffers reach its own group of shards, and no other replica",
    .source = "https://github.com/pytorch/pytorch/pull/178569",
    .origin = RK_REPORTED,
    .seen_as = "With HYBRID_SHARD, sync_module_states=True and initialization on the meta device, "
               "buffers stayed uninitialized on the other nodes, while the parameters were right. "
               "In the fix's test, BatchNorm's running_mean and running_var were all zeros there.",
    .mechanism = "sync_module_states spreads rank 0's model in two broadcasts, one within each "
                 "group of shards and one across the replicas. The first marks every buffer as "
                 "synchronised, and the second skips marked buffers. Parameters have no mark, and "
                 "arrive everywhere. So if only rank 0 loaded the model, the other replicas "
                 "normalise with whatever statistics their own first rank had.",
    .fix = "Clear the mark between the two broadcasts.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_SHARD,
    .topologies = {"dp=4,zero=3,shard=2", "dp=6,accum=2,zero=2,shard=3", "dp=2,zero=3,shard=2",
                   "dp=4,zero=3", "dp=2"},
    .batch = 12,
    .setup = rk_set_up_loaded_on_first_rank,
    .mistake = mistake,
});
