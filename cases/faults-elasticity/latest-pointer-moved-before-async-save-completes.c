#include "harness/case/case.h"

// The last rank dies as the third step begins, just after the second save has returned.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->saving.every = 1;
    scenario->fault = (rk_fault){RK_KILL, .rank = rk_world_size(scenario->topology) - 1,
                                 .site = RK_AT_STEP, .count = 3};
}

static rk_status publish_once_dispatched(rk_context *ctx, rk_recovery *recovery) {
    rk_default_recovery_steps.dispatch(ctx, recovery);
    return rk_default_recovery_steps.publish(ctx, recovery);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.dispatch = publish_once_dispatched;
}

// A topology's own fault takes the kill's place.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->save != RK_ASYNC_SAVES)
        return rk_hides("a save that blocks is complete by the time that the link moves");
    if (topology->fault == RK_KILL)
        return rk_cannot_tell("it depends on whether the kill comes while a save is being written");
    if (topology->fault == RK_SIGNAL)
        return rk_hides("a job that is signalled waits for its writer before it stops");
    return rk_shows_unless(topology->fault == RK_DELAY,
                           "a delay ends no job, so nothing follows the link too early");
}

RK_CASE({
    .name = "latest-pointer-moved-before-async-save-completes",
    .family = "faults-elasticity",
    .summary = "The link to the latest checkpoint moves before a background save has written it",
    .source = "https://github.com/KempnerInstitute/KempnerForge/issues/102",
    .origin = RK_REPORTED,
    .seen_as = "After a job died during an asynchronous save, resuming from `latest` failed with "
               "\"AssertionError: metadata is None\". For a model of 7B parameters, the link "
               "pointed at a folder without its .metadata for about a minute after each save.",
    .mechanism = "As soon as the save has been dispatched, the manager points `latest` at the new "
                 "folder and removes the older checkpoint. That is right for a save that blocks. "
                 "In the background, the data and the index have yet to be written. If the job "
                 "dies meanwhile, the restart follows the link to a folder without an index, and "
                 "the last complete checkpoint is gone.",
    .fix = "Move the link, and prune, only once the write has finished.",
    .finding = RK_ERROR,
    .mentions = "step-2 has no index",
    .predict = predict,
    .covers = RK_KEY_SAVE | RK_KEY_FAULT | RK_KEY_ZERO,
    .topologies = {"dp=2,save=async", "save=async", "dp=2,save=sync",
                   "dp=2,save=async,fault=signal"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
