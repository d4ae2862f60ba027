#include "cases/pipeline/ring_models.h"

static int fill_the_pipeline(int depth, int forwards) {
    return depth;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ring.warm_up = fill_the_pipeline;
}

// The first rank has the longest warm-up. Interleaved, that is 3 pp - 2 forwards, and each round of
// up to pp microbatches has room for 2 pp.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_hides("without a pipeline there is no warm-up");
    if (topology->schedule == RK_AFAB)
        return rk_hides(
            "under AFAB the warm-up is the step's own forwards, however deep the pipeline");
    if (topology->pp == 2)
        return rk_hides("the warm-up of two ranks is so short that even a step of one microbatch "
                        "has room for it");
    bool is_too_short = topology->schedule == RK_INTERLEAVED ? topology->accum <= topology->pp
                                                             : topology->accum < topology->pp - 1;
    return rk_shows_unless(!is_too_short,
                           "the step has enough microbatches for the longest warm-up");
}

RK_CASE({
    .name = "pp-warmup-not-clamped-to-microbatches",
    .family = "pipeline",
    .summary = "With few microbatches, a deep pipeline schedules a backward for microbatch -1",
    .source = "https://github.com/AMD-AGI/Primus/issues/1003",
    .origin = RK_REPORTED,
    .seen_as = "With 2 microbatches on 4 pipeline ranks, training died before its first iteration, "
               "with \"TypeError: list indices must be integers or slices, not NoneType\". The "
               "1F1B schedule had nodes such as BW|-1.",
    .mechanism = "A stage's warm-up is as long as the pipeline behind it, even if the step has "
                 "fewer microbatches than that. The steady state gets what is left, which is then "
                 "less than nothing, and the cool-down counts on from that negative number. Its "
                 "first backward belongs to no forward.",
    .fix = "Warm up with no more forwards than the step has.",
    .finding = RK_ERROR,
    .mentions = "a backward for microbatch -",
    .predict = predict,
    .topologies = {"pp=3", "pp=4,accum=2", "pp=3,accum=3,schedule=interleaved", "pp=4,accum=3",
                   "pp=4,accum=2,schedule=afab", "pp=2"},
    .batch = 6,
    .setup = rk_set_up_ring,
    .mistake = mistake,
});
