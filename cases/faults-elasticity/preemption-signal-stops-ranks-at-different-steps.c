#include "harness/case/case.h"

// The scheduler's SIGTERM reaches rank 0 in the second step, and the others too late to matter.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->fault = (rk_fault){RK_SIGNAL, .rank = 0, .site = RK_AT_STEP, .count = 2};
}

static bool if_this_rank_is_signalled(rk_context *ctx, bool is_signalled) {
    return is_signalled;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.should_stop = if_this_rank_is_signalled;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->fault == RK_SIGNAL)
        return rk_cannot_tell("it depends on the point at which the signal arrives");
    if (topology->fault != RK_NO_FAULT)
        return rk_hides("this fault takes the place of the signal, so no rank's flag is ever set");
    return rk_shows_unless(rk_world_size(topology) == 1,
                           "a single rank leaves nobody waiting when it stops");
}

RK_CASE({
    .name = "preemption-signal-stops-ranks-at-different-steps",
    .family = "faults-elasticity",
    .summary = "One rank stops for a preemption signal while the others begin the next step",
    .source = "https://github.com/Lightning-AI/pytorch-lightning/issues/20806",
    .origin = RK_REPORTED,
    .seen_as =
        "On SIGTERM, Lightning raised SIGTERMException on only some ranks of a DDP job. The others "
        "began the next step and deadlocked, so a checkpoint on preemption could not be relied on.",
    .mechanism = "The handler of SIGTERM sets a flag, which each rank tests at the end of a step. "
                 "The signal does not reach all ranks at once. One rank sees its flag and leaves "
                 "the loop to save a checkpoint. The others have just passed the test, and wait "
                 "for it in the next step, so they never come to the test again.",
    .fix = "Exchange the flag at the same place in every step, and stop together. Upstream "
           "broadcasts rank 0's flag; an all-reduce covers a signal to any rank.",
    .finding = RK_DEADLOCK,
    .predict = predict,
    .covers = RK_KEY_FAULT,
    .topologies = {"dp=2", "dp=3,accum=2", "pp=2,accum=2", "dp=1", "dp=2,fault=delay"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
