#include "harness/case/case.h"

enum { SAMPLES = 48, SAVED_AFTER = 5 };

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->samples = SAMPLES;
    scenario->steps = SAVED_AFTER + 1;
    scenario->resume.after = SAVED_AFTER;
}

// The loop sets the epoch. To skip batches it then takes a new loader, which has made no pass, and
// which writes that count over the epoch when it begins.
static void skip_with_a_new_loader(rk_sampler *sampler, rk_sampler_state saved) {
    sampler->state = saved;
    sampler->state.epoch = saved.passes;
    if (saved.position > 0)
        sampler->state.passes = 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.checkpoint.place_sampler = skip_with_a_new_loader;
}

static rk_prediction predict(const rk_topology *topology) {
    int batches = SAMPLES / topology->batch;
    if (batches == 0)
        return rk_skip("the batch is larger than the data set");
    if (SAVED_AFTER % batches == 0)
        return rk_hides("at this batch size the checkpoint falls between two epochs, so no batches "
                        "are skipped and no new loader is made");
    return rk_shows_unless(SAVED_AFTER < batches,
                           "at this batch size the checkpoint falls in the first epoch, so the new "
                           "loader's count of 0 is right");
}

RK_CASE({
    .name = "mid-epoch-resume-resets-sampler-epoch",
    .family = "checkpoint-resume",
    .summary = "A resume in the middle of an epoch finishes it in the first epoch's order",
    .source = "https://github.com/huggingface/accelerate/pull/4071",
    .origin = RK_REPORTED,
    .seen_as = "A run that resumed from a checkpoint at step 200, in the middle of its second "
               "epoch, had another loss at step 201 than the unbroken run. Resuming at an epoch "
               "boundary, where skip_first_batches has nothing to skip, reproduced the loss.",
    .mechanism = "A loader counts its passes, and seeds the shuffle with that count as each "
                 "begins. The loader that skips the batches already trained on is a new one, whose "
                 "count is 0 whatever epoch the loop has just set. So the right number of batches "
                 "is skipped in the wrong order: some samples come twice in that epoch, and others "
                 "not at all.",
    .fix = "Give the skipping loader the count of the loader that it stands in for.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=1", "dp=2,accum=2", "dp=2,pp=2,batch=16", "dp=2,batch=9", "dp=2,batch=6"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
