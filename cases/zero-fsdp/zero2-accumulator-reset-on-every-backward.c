#include "harness/case/case.h"

// At the end of an accumulation, the sum so far replaces the optimizer's gradient and starts anew.
// With a length of 1, that sum is always a single backward's.
static rk_status end_an_accumulation(rk_context *ctx, rk_zero_bucket *bucket,
                                     const rk_tensor *reduced) {
    return rk_copy_into(ctx, bucket->gradient, reduced);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.zero.accumulate = end_an_accumulation;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->zero == 3)
        return rk_cannot_tell(
            "DeepSpeed has another optimizer for stage 3, which counts the backward passes itself");
    if (topology->zero == 1)
        return rk_cannot_tell(
            "DeepSpeed's stage 1 shares the faulty code, but Rankle's reduces only once per step");
    if (!topology->zero)
        return rk_hides("without ZeRO the gradients add up on the parameters, and there is no sum "
                        "of shards to reset");
    return rk_shows_unless(
        topology->accum == 1,
        "a step has only one backward, so its last microbatch is the whole batch");
}

RK_CASE({
    .name = "zero2-accumulator-reset-on-every-backward",
    .family = "zero-fsdp",
    .summary = "Each backward replaces the gradient shard, so only the last microbatch counts",
    .source = "https://github.com/allenai/open-instruct/pull/1498",
    .origin = RK_REPORTED,
    .seen_as = "With manual gradient accumulation and gradient_accumulation_steps=1 in the "
               "DeepSpeed config, ZeRO-2 silently discarded the gradients of every microbatch but "
               "the last. ZeRO-3 was not affected.",
    .mechanism = "The loop accumulates by calling backward several times, while the engine is "
                 "configured for one microbatch a step. ZeRO-2 has no full gradient to add to: it "
                 "keeps a sum of reduced shards, and starts that again whenever it believes an "
                 "accumulation complete. Here it believes so after every backward.",
    .fix = "Mark the step's last backward, and no other, as the end of the accumulation.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"accum=2,zero=2", "dp=2,accum=2,zero=2", "dp=2,pp=2,accum=3,zero=2",
                   "dp=2,zero=2", "dp=2,accum=2"},
    .batch = 12,
    .setup = rk_set_up_mlp,
    .mistake = mistake,
});
