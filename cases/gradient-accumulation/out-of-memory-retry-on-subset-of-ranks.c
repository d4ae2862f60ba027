#include "harness/case/case.h"

enum { POSITIONS = 16, NARROW = 2, WIDE = 32 };

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, NARROW, WIDE, false),
                                           rk_relu_layer(ctx), rk_linear(ctx, WIDE, NARROW, false));
    scenario->input = RK_SHAPE(POSITIONS, NARROW);
    scenario->target = RK_SHAPE(POSITIONS, NARROW);
}

// As in any DDP loop, the last backward ends in the reduction. The vote comes after it.
static rk_status attempt_with_the_reduction(rk_context *ctx, rk_passes *passes) {
    rk_run_in_turn(ctx, passes);
    return passes->no_sync ? rk_status_of(ctx) : rk_reduce_now(ctx, passes);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.run_passes = attempt_with_the_reduction;
}

// Backward peaks with three wide tensors a row. The rest of a row, and the parameters with all that
// goes with them, lie between the bounds.
static int64_t least_bytes(int64_t rows) {
    return 1024 + rows * POSITIONS * 4 * 3 * WIDE;
}

static int64_t most_bytes(int64_t rows) {
    return 2560 + rows * POSITIONS * 4 * (3 * WIDE + 8 * NARROW);
}

// It shows in the first attempt that fits the ranks with a row fewer, and not the others.
static rk_prediction predict(const rk_topology *topology) {
    int64_t budget = topology->mem;
    if (topology->pp > 1)
        return rk_skip("a pipeline cannot be retried");
    if (!budget)
        return rk_hides(
            "without a memory budget no attempt fails, so every rank reduces before it votes");
    if (!topology->auto_accum || topology->dev > 1 || budget < most_bytes(1))
        return rk_skip("a budget needs accum=auto, one device a rank, and room for a row");
    int largest_shard = (topology->batch + topology->dp - 1) / topology->dp;
    for (int pieces = 1;; pieces *= 2) {
        int most = (largest_shard + pieces - 1) / pieces;
        int fewest = (topology->batch / topology->dp + pieces - 1) / pieces;
        if (budget >= most_bytes(most))
            return rk_hides(
                topology->dp == 1
                    ? "a single rank has no peer to leave waiting"
                    : "each attempt fits on all ranks or on none, so they reach the vote together");
        if (budget < least_bytes(most) && budget >= most_bytes(fewest))
            return rk_shows_if(true);
        if (budget >= least_bytes(fewest))
            return rk_cannot_tell("the budget is too near a peak to say on which side it falls");
    }
}

RK_CASE({
    .name = "out-of-memory-retry-on-subset-of-ranks",
    .family = "gradient-accumulation",
    .summary =
        "One rank runs out of memory and goes to the vote, while the others reduce gradients",
    .source = "https://github.com/mosaicml/composer/pull/2117",
    .origin = RK_REPORTED,
    .seen_as = "With automatic microbatching, the job deadlocked when only a subset of the ranks "
               "ran out of GPU memory (OOM). The others were stuck in the gradients' all-reduce.",
    .mechanism = "After each attempt at a batch, the ranks vote on whether any ran out of memory. "
                 "But an attempt ends in the gradients' all-reduce. A rank that fails skips it and "
                 "posts its vote, which meets the others' gradients. Here the rank with one row "
                 "more is the one that fails.",
    .fix = "Vote before any gradient is reduced. Upstream added a vote after each forward, which "
           "leaves a failure in backward to hang still.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "all_reduce(max) i64[2]",
    .predict = predict,
    .covers = RK_KEY_MEM,
    .topologies = {"dp=2,accum=auto,mem=17K", "dp=3,accum=auto,batch=7,mem=11K",
                   "dp=2,accum=auto,batch=6,mem=17K", "accum=auto,mem=17K", "dp=2,accum=auto"},
    .batch = 5,
    .setup = setup,
    .mistake = mistake,
});
