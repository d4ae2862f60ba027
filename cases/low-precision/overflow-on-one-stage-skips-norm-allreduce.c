#include "cases/loss-scaling/outlier_model.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_outlier(ctx, scenario);
    scenario->recipe.clip_norm = 1; // whatever the limit, the stages add up their norms
}

// The replicas of a stage have the same gradient, and so the same verdict. Other stages never hear
// of it.
static bool decide_within_stage(rk_context *ctx, rk_group *world, rk_tensor *overflowed) {
    return rk_item(ctx, overflowed) > 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.scaler.agree = decide_within_stage;
}

// Only the stage that holds the model's head overflows.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->dtype == RK_F16 && topology->batch > RK_MOST_ROWS_WITH_OUTLIER)
        return rk_skip("the mean over so large a batch might fit float16");
    if (topology->dtype != RK_F16)
        return rk_hides("only float16 scales the loss, so nothing checks for an overflow");
    return rk_shows_unless(
        topology->pp == 1,
        "without a pipeline every rank has the same gradient, so all skip the step together");
}

RK_CASE({
    .name = "overflow-on-one-stage-skips-norm-allreduce",
    .family = "low-precision",
    .summary =
        "The stage that overflows leaves the step before the all-reduce of the gradient norm",
    .source = "https://github.com/hpcaitech/ColossalAI/pull/1175",
    .origin = RK_REPORTED,
    .seen_as = "Pipeline-parallel training in fp16 hung when the stages had different overflow "
               "status. Communication was stuck in the all-reduce of gradient clipping.",
    .mechanism = "The float16 optimizer returns early when it finds an infinite gradient, and the "
                 "stages of a pipeline do not share that verdict. Clipping comes after the early "
                 "return, and sums the squared norm over the stages. When only one stage "
                 "overflows, the others wait for it there forever.",
    .fix = "Let the stages agree on the overflow first, as the fixed variant does. ColossalAI took "
           "the thread's other way: every stage joins the norm's all-reduce before it may skip.",
    .finding = RK_DEADLOCK,
    .mentions = "all_reduce on group pp",
    .predict = predict,
    .covers = RK_KEY_DTYPE,
    .topologies = {"pp=2,dtype=f16", "dp=2,pp=3,accum=2,dtype=f16", "dp=2,dtype=f16",
                   "pp=2,dtype=bf16", "pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
