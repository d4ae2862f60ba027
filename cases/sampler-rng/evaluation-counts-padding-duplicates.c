#include "harness/case/case.h"

enum { HELD_OUT = 9 };

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->steps = 1;
    scenario->held_out = HELD_OUT;
}

static int64_t every_row_that_was_drawn(const rk_draw *draw) {
    return rk_extent(draw->rows.x, 0);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sampler.rows_to_score = every_row_that_was_drawn;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides(
            "a single data-parallel rank takes the whole data set, which needs no padding");
    return rk_shows_unless(HELD_OUT % topology->dp == 0,
                           "the ranks divide the 9 samples evenly, so the sampler repeats none");
}

RK_CASE({
    .name = "evaluation-counts-padding-duplicates",
    .family = "sampler-rng",
    .summary = "The samples that pad the last batch are scored twice",
    .source = "https://github.com/mosaicml/composer/pull/2218",
    .origin = RK_REPORTED,
    .seen_as = "Evaluation metrics were not exact, because DistributedSampler pads with duplicate "
               "samples. Others who met it got a validation result that depended on the number of "
               "processes.",
    .mechanism = "So that every rank has as many samples, the sharding sampler repeats the first "
                 "few at the end. Evaluation scores whatever it is given. One model then has "
                 "different scores on different numbers of ranks, unless they divide the data "
                 "set: here it has 9 samples.",
    .fix = "Run the repeated samples, so that the ranks stay in step, but leave them out of the "
           "score.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "score",
    .predict = predict,
    .topologies = {"dp=2", "dp=4", "dp=2,pp=2", "dp=3", "dp=1"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
