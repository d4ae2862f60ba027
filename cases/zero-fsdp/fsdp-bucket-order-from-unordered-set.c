#include "harness/case/case.h"

// With this much room, stages 1 and 2 have one bucket. Stage 3 has one a layer, and they all wait
// for the end of the step.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.ddp.bucket_bytes = 1 << 20;
}

// A set hashes an object by its address, and each process's heap starts somewhere else. The rank
// stands for that start, so that a run can be repeated.
static void walk_a_hash_set(rk_context *ctx, rk_zero_bucket **pending, int count) {
    rk_zero_bucket **table = RK_NEW(ctx, rk_zero_bucket *, count);
    for (int i = 0; table && i < count; i++)
        table[(ctx->world->index + i) % count] = pending[i];
    for (int i = 0; table && i < count; i++)
        pending[i] = table[i];
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.zero.order = walk_a_hash_set;
}

// Of the layers 0, 2 and 4, four interleaved stages give the first and the last to one rank.
static bool a_rank_has_two_linear_layers(const rk_topology *topology) {
    return topology->pp <= 2 || (topology->pp == 4 && topology->schedule == RK_INTERLEAVED);
}

static bool shards_differ_in_length(int ranks) {
    return rk_zero_shard_length(8 * 3 + 3, ranks) < rk_zero_shard_length(6 * 8 + 8, ranks) &&
           rk_zero_shard_length(6 * 8 + 8, ranks) < rk_zero_shard_length(8 * 8 + 8, ranks);
}

static rk_prediction predict(const rk_topology *topology) {
    if (!topology->zero)
        return rk_hides("without sharding, no gradient waits in the set");
    if (topology->zero < 3)
        return rk_hides("ZeRO's stages 1 and 2 put this model in one bucket, and a set of one has "
                        "only one order");
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank has no peer whose order could differ");
    if (!a_rank_has_two_linear_layers(topology))
        return rk_hides(
            "no rank holds two layers with weights, and a set of one has only one order");
    if (!shards_differ_in_length(topology->dp))
        return rk_cannot_tell("padding makes two buckets equally long, and those mix silently");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "fsdp-bucket-order-from-unordered-set",
    .family = "zero-fsdp",
    .summary = "Waiting gradients sit in a hash set, so each rank reduces them in its own order",
    .source = "https://github.com/NVIDIA/Megatron-LM/pull/2218",
    .origin = RK_REPORTED,
    .seen_as = "Megatron-FSDP hung in a reduce-scatter, rarely and only with some model "
               "configurations. The fix advises TORCH_DISTRIBUTED_DEBUG=DETAIL to identify it.",
    .mechanism = "The gradients that are ready are collected in a set, and reduced by iterating "
                 "over it. That order follows the objects' addresses, which no two processes "
                 "share. A collective has no name to match by, so one rank's reduce-scatter of one "
                 "layer meets its peer's of another, which has a different length.",
    .fix = "Sort the waiting gradients by something that all ranks have in common.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "reduce_scatter",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2,zero=3", "dp=3,accum=2,zero=3", "dp=2,pp=2,zero=3", "dp=2,pp=3,zero=3",
                   "dp=2,zero=2", "zero=3"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
