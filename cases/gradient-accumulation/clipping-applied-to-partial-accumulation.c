#include "harness/case/case.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.clip_norm = 0.01; // below the norm of any microbatch's gradient
}

// The example scripts had no no_sync, so every backward reduced. The clipping that follows the last
// one is the trainer's own.
static rk_status clip_after_every_backward(rk_context *ctx, rk_passes *passes) {
    for (int i = 0; i < passes->microbatches; i++) {
        if (i > 0)
            rk_trainer_clip(ctx, passes->trainer);
        rk_run_microbatch(ctx, passes, i, true);
    }
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.run_passes = clip_after_every_backward;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp > 1)
        return rk_skip("a pipeline's engine runs the microbatches, and has no place to clip");
    if (topology->accum > 1 && topology->batch <= topology->dp)
        return rk_cannot_tell("only the first microbatch has rows, and clipping its gradient "
                              "again changes it by about a rounding error");
    return rk_shows_unless(topology->accum == 1,
                           "a step has only one backward, so clipping after each is clipping once");
}

RK_CASE({
    .name = "clipping-applied-to-partial-accumulation",
    .family = "gradient-accumulation",
    .summary = "The gradient is clipped after every backward, so early microbatches count for less",
    .source = "https://github.com/huggingface/transformers/issues/1563",
    .origin = RK_REPORTED,
    .seen_as = "The report names no symptom, only the code: the example scripts called "
               "clip_grad_norm_ after each backward, and not before optimizer.step(). With "
               "gradient accumulation, training would differ from the same batch in one piece.",
    .mechanism = "The call that clips the norm stands beside backward, not beside the optimizer's "
                 "step. Under accumulation it shrinks the sum so far again and again, and the last "
                 "microbatch only once. The final norm is at the limit as it should be, but the "
                 "update points another way.",
    .fix = "Clip once, when the step's gradient is complete.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .topologies = {"accum=2", "dp=2,accum=3", "dp=1", "dp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
