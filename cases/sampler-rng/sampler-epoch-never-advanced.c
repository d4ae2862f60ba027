#include "harness/case/case.h"

// Two epochs, with enough samples that no two orders give the same batches by chance.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->samples = 2 * scenario->topology->batch + 11;
    scenario->steps = 2 * (scenario->samples / scenario->topology->batch);
}

// The loop never calls set_epoch.
static void begin_pass_as_it_is(rk_sampler *sampler) {
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sampler.begin_pass = begin_pass_as_it_is;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(true);
}

RK_CASE({
    .name = "sampler-epoch-never-advanced",
    .family = "sampler-rng",
    .summary = "Without set_epoch, every epoch has the first one's batches",
    .source = "https://github.com/pytorch/pytorch/issues/31771",
    .origin = RK_REPORTED,
    .seen_as = "DistributedSampler with shuffle=True did not seem to shuffle: every epoch printed "
               "the same batches in the same order.",
    .mechanism = "All ranks must shuffle alike, so the sharding sampler takes its order from the "
                 "epoch's number, which only the training loop can tell it. A loop that doesn't "
                 "repeats one order for ever, and never trains on the samples in its dropped "
                 "tail. No topology hides it, but any test of a single epoch does.",
    .fix = "Tell the sampler the epoch before each pass.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=1", "dp=2", "dp=3,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
