#include "cases/expert-parallel/routed_model.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){0});
}

static int the_ranks_that_it_was_summed_over(const rk_grid *grid) {
    return grid->expert_replicas->size;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.gradient_divisor = the_ranks_that_it_was_summed_over;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(
        topology->ep == 1,
        "without expert parallelism, an expert's replicas are all the ranks that supply tokens");
}

RK_CASE({
    .name = "moe-expert-grads-divided-by-replica-count",
    .family = "expert-parallel",
    .summary =
        "An expert's gradient is averaged over its replicas, and comes out ep times too large",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/6546",
    .origin = RK_REPORTED,
    .seen_as = "Under ZeRO's stages 1 and 2, the gradients of the experts' weights were ep_size "
               "times too large. One user found them 4 times as large at ep=4 as at ep=1.",
    .mechanism =
        "After the reverse dispatch, an expert's gradient already sums the tokens of every rank in "
        "its expert-parallel group. The reducer sums it over the ranks that hold a copy of the "
        "expert, and divides by their number, not by the number of ranks that supplied tokens. The "
        "dense gradients are right, and Adam without clipping nearly cancels the constant factor.",
    .fix =
        "Sum over the expert's replicas, but divide by the size of the whole data-parallel group.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "1.experts.",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_CP | RK_KEY_SHARD | RK_KEY_DTYPE,
    .topologies = {"dp=2,zero=1,ep=2", "dp=4,zero=2,ep=2", "dp=4,zero=1,ep=4",
                   "dp=2,pp=2,tp=2,zero=1,ep=2", "dp=2,zero=1", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
