#include "harness/case/case.h"

// One epoch, with enough samples that no two orders give a rank the same rows by chance.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->steps = 6;
    scenario->samples = scenario->steps * scenario->topology->batch;
}

// --diff-seed adds the rank to the job's seed, and the sampler is given that seed too.
static void begin_with_the_ranks_seed(rk_sampler *sampler) {
    if (sampler->state.drawn == 0)
        sampler->sampling.seed += sampler->group->index;
    rk_default_sampler_steps.begin_pass(sampler);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sampler.begin_pass = begin_with_the_ranks_seed;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides(
            "a single data-parallel rank has the only order, and takes every place in it");
    return rk_shows_unless(topology->batch == 1,
                           "only the first rank draws a row, and its seed is the job's");
}

RK_CASE({
    .name = "sampler-shuffled-with-rank-specific-seed",
    .family = "sampler-rng",
    .summary =
        "Each rank shuffles in its own way, so an epoch repeats some samples and omits others",
    .source = "https://github.com/open-mmlab/mmpose/pull/1257",
    .origin = RK_REPORTED,
    .seen_as = "The fix calls it a potential bug of different random seeds on different ranks, and "
               "reports no run. DistributedSampler would give the ranks overlapping samples and "
               "skip others, with no error.",
    .mechanism =
        "An option gives each rank a seed of its own, for its augmentations, and that seed "
        "also reaches the sharding sampler. Every rank shuffles the whole data set and "
        "takes its own places in the result. Those places divide the data set only if "
        "all ranks have the same order. Each rank still gets the right number of "
        "samples, and the replicas stay equal.",
    .fix = "Give the sampler rank 0's seed, and keep the ranks' own seeds for all else.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "pp=2,accum=2", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
