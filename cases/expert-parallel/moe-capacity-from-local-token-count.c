#include "cases/expert-parallel/routed_model.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){.capacity_factor = 1});
}

static int64_t assume_equal_batches(rk_context *ctx, rk_group *ep, int64_t rows) {
    return rows;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.agree_on_capacity = assume_equal_batches;
}

// Earlier ranks take the spare rows, so a group is uneven if its first and last ranks differ.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->ep == 1)
        return rk_hides("without expert parallelism, no rank exchanges its buffer with another");
    for (int last = topology->ep - 1; last < topology->dp; last += topology->ep)
        for (int i = 0; i < topology->accum; i++)
            if (rk_microbatch_rows(topology, last, i).count !=
                rk_microbatch_rows(topology, last + 1 - topology->ep, i).count)
                return rk_shows_if(true);
    return rk_hides("the ranks of each expert-parallel group have equally many rows, so they work "
                    "out the same capacity");
}

RK_CASE({
    .name = "moe-capacity-from-local-token-count",
    .family = "expert-parallel",
    .summary = "Ranks with unequal batches size the padded dispatch buffer differently",
    .source = "https://github.com/microsoft/Tutel/issues/173",
    .origin = RK_REPORTED,
    .seen_as = "A job with Tutel's mixture of experts hung when two GPUs had different numbers of "
               "tokens, as at the end of a data set. Its capacity_factor was above 0.",
    .mechanism =
        "Tokens are dispatched in a padded buffer of experts by capacity, through an all-to-all "
        "with equal splits. Each rank works out that capacity from a fixed factor and its own "
        "number of tokens. When the ranks' batches differ in size, as at the end of a data set, "
        "they enter the all-to-all with buffers of different sizes.",
    .fix = "All-reduce the size with MAX first. Upstream does so only under the option "
           "inequivalent_tokens.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "all_to_all",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_CP | RK_KEY_SHARD | RK_KEY_DTYPE,
    .topologies = {"dp=2,ep=2", "dp=4,accum=2,batch=10,ep=4", "dp=2,pp=2,zero=1,ep=2",
                   "dp=2,batch=4,ep=2", "dp=4,batch=6,ep=2", "dp=2"},
    .batch = 3,
    .setup = setup,
    .mistake = mistake,
});
