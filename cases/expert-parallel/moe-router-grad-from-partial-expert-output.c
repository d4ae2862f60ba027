#include "cases/expert-parallel/routed_model.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){0});
}

// Backward then takes the gradient for one that all ranks have alike, and does not sum it.
static rk_tensor *treat_as_replicated(rk_context *ctx, const rk_mixture_call *call,
                                      rk_tensor *logits) {
    return call->by_positions ? rk_rejoin(ctx, call->tp, logits, 1) : logits;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.share_logits = treat_as_replicated;
}

static rk_prediction predict(const rk_topology *topology) {
    if (rk_cuts_routed_positions(topology))
        return rk_cannot_tell("sp sums the router's gradient, so its copies are wrong but equal");
    if (topology->tp == 1)
        return rk_hides("without tensor parallelism, the scores weigh an expert's whole output");
    return rk_shows_unless(
        !rk_cuts_routed_experts(topology),
        "tp does not divide an expert's 4 hidden features, so each rank computes the whole output");
}

RK_CASE({
    .name = "moe-router-grad-from-partial-expert-output",
    .family = "expert-parallel",
    .summary = "Each copy of the router learns from one rank's part of the experts' output",
    .source = "https://github.com/pytorch/torchtitan/pull/2416",
    .origin = RK_REPORTED,
    .seen_as = "A user found that the weights of the router's gate, which is replicated, were "
               "different on each tensor-parallel rank. There was no error.",
    .mechanism = "Each expert's weights are cut over the tensor-parallel ranks, so a rank has only "
                 "a partial sum of the expert's output. The routing scores multiply that partial "
                 "output before it is reduced, which makes their gradient partial too. Backward "
                 "all-reduces the gradient of the experts' input but not that of the scores, so "
                 "the copies of the replicated router drift apart.",
    .fix = "Treat the scores' gradient as partial, and sum it over the tensor-parallel group.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_SHARD | RK_KEY_DTYPE,
    .topologies = {"tp=2", "dp=2,tp=2,ep=2", "pp=2,tp=4,accum=2", "tp=3", "dp=2,ep=2"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
