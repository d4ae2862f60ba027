#include "harness/case/case.h"

static rk_status trust_the_other_buffer_to_take_longer(rk_context *ctx, rk_zero_bucket *previous) {
    return RK_OK;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.zero.before_refill = trust_the_other_buffer_to_take_longer;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->zero < 2)
        return rk_hides("below ZeRO stage 2 each bucket has a buffer of its own, and no staging "
                        "buffer is refilled");
    if (topology->zero == 3)
        return rk_hides("stage 3 waits between layers to gather weights, and so for the reductions "
                        "that were queued before");
    return rk_shows_unless(topology->pp > 1,
                           "no pipeline stage has more than two of the model's three buckets, so "
                           "each keeps a staging buffer to itself");
}

RK_CASE({
    .name = "overlap-bucket-refilled-during-reduction",
    .family = "overlap-race",
    .summary = "Backward returns to a staging buffer whose reduction may still be reading it",
    .source = "https://github.com/deepspeedai/DeepSpeed/issues/5545",
    .origin = RK_REPORTED,
    .seen_as = "The report shows a data race under DeepSpeed's overlap_comm. In related reports of "
               "ZeRO-2 with that option, identical runs had different grad_norm and loss, and "
               "overlap_comm=false made the gradients right.",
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
