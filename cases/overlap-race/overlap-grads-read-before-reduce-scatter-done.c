#include "harness/case/case.h"

// The hook for the end of backward waits for the last reduction, and so for them all.
static rk_status wait_for_the_reductions(rk_context *ctx, rk_ticket last) {
    return rk_wait(ctx, last);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.steps.zero.await = wait_for_the_reductions;
}

// A pipeline stage runs the sharding's hooks by hand, and its list lacks the last.
static rk_status leave_in_flight(rk_context *ctx, rk_ticket last) {
    return RK_OK;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.zero.await = leave_in_flight;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_cannot_tell(
            "the mistake is in a pipeline stage's code, and there is no pipeline");
    return rk_shows_unless(
        !topology->zero,
        "the missing hook is FSDP's, and without sharding there is no reduce-scatter to wait for");
}

RK_CASE({
    .name = "overlap-grads-read-before-reduce-scatter-done",
    .family = "overlap-race",
    .summary = "A pipeline stage starts its gradients' reductions and never waits for them",
    .source = "https://github.com/pytorch/pytorch/pull/144535",
    .origin = RK_REPORTED,
    .seen_as = "With FSDP under pipeline parallelism, gradients could be corrupted, with no error. "
               "Whatever read .grad on the main stream raced with FSDP's reduce-scatter, under "
               "zero-bubble schedules and the others alike.",
    .mechanism = "FSDP has a hook for each layer, which starts a reduce-scatter, and one for the "
                 "end of backward, which waits for them all. A pipeline stage turns the hooks off "
                 "so that it can choose when they run, and then calls only the first kind. "
                 "Whatever reads the gradients next gets them finished or not, as timing has it.",
    .fix = "Call the hook for the end of backward too.",
    .finding = RK_RACE,
    .mentions = "reduce_scatter",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"pp=2,zero=3", "dp=2,pp=2,zero=3", "dp=2,pp=3,accum=3,zero=2",
                   "dp=2,pp=2,accum=2,zero=1", "dp=2,pp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
