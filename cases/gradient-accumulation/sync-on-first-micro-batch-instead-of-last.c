#include "harness/case/case.h"

// The loop steps the optimizer when (i + 1) % K is 0, but left no_sync when i % K is 0.
static bool is_first(int microbatch, int microbatches) {
    return microbatch % microbatches == 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.accumulation.is_final = is_first;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp > 1)
        return rk_skip("a pipeline's engine decides by itself when to reduce");
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank has nothing to average, whenever it reduces");
    if (topology->accum == 1)
        return rk_hides("without accumulation the first microbatch is also the last");
    return rk_shows_unless(
        topology->batch <= topology->dp,
        "only the first microbatch has rows, so nothing is added after the reduction");
}

RK_CASE({
    .name = "sync-on-first-micro-batch-instead-of-last",
    .family = "gradient-accumulation",
    .summary = "An off-by-one reduces the first microbatch's gradient, and none of the later ones",
    .source = "https://github.com/modelscope/FunASR/pull/3472",
    .origin = RK_REPORTED,
    .seen_as = "Under DDP with no_sync and gradient accumulation, the ranks reached the optimizer "
               "step with different gradients. In the review's reproduction, two ranks had 4.0 and "
               "7.0 where both should have had 5.5.",
    .mechanism = "The loop counts batches from zero, and has one condition for leaving no_sync "
                 "and another for stepping the optimizer. They are one apart, so the ranks average "
                 "a step's first microbatch and then each adds its own later ones. All post the "
                 "same collectives, so nothing hangs, and the replicas drift apart.",
    .fix = "Synchronise under the same condition as the optimizer steps.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .topologies = {"dp=2,accum=2", "dp=3,accum=4", "dp=2", "accum=2"},
    .batch = 12,
    .setup = rk_set_up_mlp,
    .mistake = mistake,
});
