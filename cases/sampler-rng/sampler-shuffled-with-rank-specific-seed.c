#include "harness/case/case.h"

enum { LEAST_SAMPLES = 64 }; // so many that unequal orders never share them out by chance

// Draws one epoch, and observes how many different samples the ranks got, and the sum of their
// rows. Any order is as good as any other, so the case trains no model, whose losses would depend
// on it.
static rk_status count_an_epochs_samples(rk_context *ctx, const rk_scenario *scenario,
                                         rk_group *replicas) {
    int batch = scenario->topology->batch;
    int64_t batches = (LEAST_SAMPLES + batch - 1) / batch;
    rk_shape each_sample = RK_SHAPE(batches * batch);
    rk_rng rng = rk_rng_for(scenario->seed, "rows");
    rk_tensor *rows = rk_uniform(ctx, ctx->host, RK_I64, each_sample, &rng, 0, 1000);
    rk_sampling sampling = {.batch = batch, .shuffles = true, .seed = scenario->seed};
    rk_sampler *sampler = rk_sampler_new(ctx, (rk_batch){.x = rows, .y = rows}, sampling, replicas,
                                         &scenario->recipe.steps.sampler);
    int64_t *was_drawn = RK_NEW(ctx, int64_t, rk_count(rows));
    rk_tensor *sum = rk_full(ctx, ctx->device, RK_I64, RK_SCALAR, 0);
    for (int64_t i = 0; i < batches && !rk_failed(ctx); i++) {
        rk_draw draw = rk_sampler_next(ctx, sampler);
        rk_add_in_place(ctx, sum,
                        rk_reduce_to(ctx, RK_SUM, rk_to(ctx, draw.rows.x, ctx->device), RK_SCALAR));
        for (int64_t row = 0; !rk_failed(ctx) && row < rk_extent(draw.rows.x, 0); row++)
            was_drawn[draw.samples[row]] = 1;
    }
    rk_tensor *by_any_rank = rk_tensor_from(ctx, ctx->device, RK_I64, each_sample, was_drawn);
    rk_all_reduce(ctx, replicas, by_any_rank, RK_MAX);
    rk_all_reduce(ctx, replicas, sum, RK_SUM);
    rk_observe(ctx, "distinct_samples", rk_reduce_to(ctx, RK_SUM, by_any_rank, RK_SCALAR));
    return rk_observe(ctx, "sum_of_rows", sum);
}

static rk_status draw_in_shards(rk_context *ctx, const rk_scenario *scenario) {
    return count_an_epochs_samples(ctx, scenario, rk_grid_of(ctx, scenario->topology).dp);
}

static rk_status draw_on_one_rank(rk_context *ctx, const rk_scenario *scenario) {
    return count_an_epochs_samples(ctx, scenario, ctx->world);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = draw_in_shards;
    scenario->reference = draw_on_one_rank;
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
        "samples, and the replicas stay equal. No order is wrong in itself, so the case compares "
        "how many different samples an epoch has, and not the losses.",
    .fix = "Give the sampler rank 0's seed, and keep the ranks' own seeds for all else.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "distinct_samples",
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "pp=2,accum=2", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
