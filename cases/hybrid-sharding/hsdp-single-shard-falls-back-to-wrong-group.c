#include "harness/case/case.h"

// With one shard the wrapper switches to NO_SHARD, which all-reduces over the wrapper's main group.
// On a mesh of two axes, that is the group of the shards.
static rk_status fall_back_to_no_shard(rk_context *ctx, rk_hybrid_groups groups,
                                       rk_tensor *gradient) {
    bool is_hybrid = groups.shards->size > 1;
    return rk_all_reduce(ctx, is_hybrid ? groups.replicas : groups.shards, gradient, RK_SUM);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.hybrid.sum_replicas = fall_back_to_no_shard;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!topology->zero || !topology->shard)
        return rk_hides("without hybrid sharding the main group has all the ranks, and there is no "
                        "second axis to lose");
    if (topology->shard > 1)
        return rk_hides(
            "with more than one shard the wrapper stays hybrid, and reduces over the replicas");
    return rk_shows_unless(topology->dp == 1, "a single replica has no gradients to exchange");
}

RK_CASE({
    .name = "hsdp-single-shard-falls-back-to-wrong-group",
    .family = "hybrid-sharding",
    .summary = "With one shard per replica, gradients are reduced over a group of one rank",
    .source = "https://github.com/pytorch/pytorch/issues/154888",
    .origin = RK_REPORTED,
    .seen_as = "On a device mesh of shape (n, 1), the parameters diverged between GPUs after one "
               "step. The only sign was \"UserWarning: FSDP is switching to use `NO_SHARD` instead "
               "of ShardingStrategy.HYBRID_SHARD since the world size is 1.\"",
    .mechanism = "On a mesh of n replicas of one shard, FSDP warns that it is switching from "
                 "HYBRID_SHARD to NO_SHARD, which should be DDP. But only the hybrid mode reduces "
                 "over the replicas. NO_SHARD reduces over the wrapper's main group, which is "
                 "still the group of the shards, and has one rank. No gradient is exchanged, and "
                 "each rank trains a model of its own.",
    .fix = "Reduce over the replicas, however few the shards are.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_SHARD,
    .topologies = {"dp=2,zero=3,shard=1", "dp=3,accum=2,zero=2,shard=1", "dp=4,zero=3,shard=2",
                   "dp=2,zero=3", "dp=2"},
    .batch = 12,
    .setup = rk_set_up_mlp,
    .mistake = mistake,
});
