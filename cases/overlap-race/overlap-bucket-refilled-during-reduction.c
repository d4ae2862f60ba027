#include "harness/case/case.h"

static rk_status trust_the_other_buffer_to_take_longer(rk_context *ctx, rk_zero_bucket *previous) {
    return RK_OK;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.zero.before_refill = trust_the_other_buffer_to_take_longer;
}

// The model fills three buckets, and no pipeline stage has more than two of them. Stage 3 waits
// between layers to gather weights, and so for the reductions that were queued before.
static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(topology->zero == 2 && topology->pp == 1);
}

RK_CASE({
    .name = "overlap-bucket-refilled-during-reduction",
    .family = "overlap-race",
    .summary = "Backward returns to a staging buffer whose reduction may still be reading it",
    .source = "https://github.com/deepspeedai/DeepSpeed/issues/5545",
    .origin = RK_REPORTED,
    .mechanism = "ZeRO-2 overlaps reduction with backward by alternating between two buffers. "
                 "Communication is made to wait until a buffer is full, but nothing holds backward "
                 "until one is free again. The third bucket goes where the first was, and on a "
                 "slow network the first's reduction sums some of the third's gradients.",
    .fix = "Wait for a buffer's last reduction before writing to it again.",
    .finding = RK_RACE,
    .mentions = "reduce_scatter",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"zero=2", "dp=2,zero=2", "dp=3,accum=2,zero=2", "dp=2,pp=2,accum=2,zero=2",
                   "dp=2,zero=1", "dp=2,zero=3"},
    .batch = 12,
    .setup = rk_set_up_mlp,
    .mistake = mistake,
});
