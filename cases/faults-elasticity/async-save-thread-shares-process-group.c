#include "harness/case/case.h"

// The last rank's main thread is held up in its first save, so there the writer goes first.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->saving.every = 1;
    scenario->fault = (rk_fault){RK_DELAY, .rank = rk_world_size(scenario->topology) - 1,
                                 .site = RK_AT_SAVE, .count = 1};
}

static rk_status leave_it_to_the_writer(rk_context *ctx, rk_recovery *recovery) {
    return rk_status_of(ctx);
}

static rk_status plan_and_write(rk_context *ctx, rk_recovery *recovery) {
    rk_default_recovery_steps.plan(ctx, recovery);
    return rk_default_recovery_steps.write(ctx, recovery);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.plan = leave_it_to_the_writer;
    scenario->recipe.steps.recovery.write = plan_and_write;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->save != RK_ASYNC_SAVES)
        return rk_hides(
            "a save that blocks has one thread, so the plan always comes before the barrier");
    if (rk_world_size(topology) == 1)
        return rk_hides("a single rank has no peer whose threads could go in another order");
    if (topology->fault == RK_DELAY)
        return rk_cannot_tell("it depends on whether the delay comes while a save is pending");
    return rk_shows_unless(
        topology->fault != RK_NO_FAULT,
        "this fault takes the place of the delay, so the main thread goes first on every rank");
}

RK_CASE({
    .name = "async-save-thread-shares-process-group",
    .family = "faults-elasticity",
    .summary = "A background save and the main thread post collectives on the same group",
    .source = "https://github.com/KempnerInstitute/KempnerForge/issues/104",
    .origin = RK_REPORTED,
    .seen_as = "A job on two nodes deadlocked when asynchronous saves came close together. On both "
               "ranks, py-spy showed MainThread in dist.barrier, and AsyncCheckpointExecutor_0 in "
               "a collective of _save_state_dict.",
    .mechanism = "The thread of an asynchronous save agrees on its plan through collectives on the "
                 "default group. The main thread ends the save's call with a barrier on that "
                 "group. Nothing orders the two threads. If the writer goes first on one rank and "
                 "the main thread on another, the plan's collective meets the barrier.",
    .fix = "Keep the two threads off one group. Upstream gave the barrier a gloo group of its own. "
           "A rank here has one queue for all its groups, so the fixed variant plans on the main "
           "thread, before the writer starts.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "barrier",
    .predict = predict,
    .covers = RK_KEY_SAVE | RK_KEY_FAULT | RK_KEY_ZERO,
    .topologies = {"dp=2,save=async", "dp=2,pp=2,save=async", "dp=2,save=sync", "save=async",
                   "dp=2,save=async,fault=signal"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
