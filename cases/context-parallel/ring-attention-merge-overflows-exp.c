#include "cases/context-parallel/sequence_model.h"

// Late in training, queries and keys can share a large component. Here it comes from their biases,
// and gives scores of about 25 * 25 * sqrt(2), which is 884.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_sequences(ctx, scenario, rk_sequence_linear(ctx));
    rk_slot *bias = rk_find_slot(rk_child(ctx, scenario->recipe.model, "1"), "in_proj_bias");
    if (bias)
        bias->center = 25;
}

// The operands are f64, whose largest number is about exp(709).
static rk_tensor *log_of_summed_exps(rk_context *ctx, const rk_tensor *a, const rk_tensor *b) {
    rk_tensor *sum = rk_map(ctx, RK_EXP, (rk_operands){.a = a});
    rk_add_in_place(ctx, sum, rk_map(ctx, RK_EXP, (rk_operands){.a = b}));
    return rk_map(ctx, RK_LOG, (rk_operands){.a = sum});
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.cp.merge = log_of_summed_exps;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so attention has no blocks to merge");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "ring-attention-merge-overflows-exp",
    .family = "context-parallel",
    .summary = "Ring attention merges its blocks through exponentials that overflow even float64",
    .source = "https://github.com/NVIDIA/TransformerEngine/pull/716",
    .origin = RK_REPORTED,
    .seen_as = "Under context parallelism, the correction of softmax_lse gave NaN where its "
               "exponential was beyond the range of a double. Attention's outputs and gradients "
               "were wrong at those positions.",
    .mechanism = "Ring attention takes one block of keys at a time, and merges the blocks through "
                 "the log-sum-exp of their scores. The merge exponentiates both values, adds them "
                 "and takes the logarithm, and it relies on float64 for the range. Above about 709 "
                 "the exponential is infinite. Outputs and gradients are then NaN, although each "
                 "block's own softmax is stable.",
    .fix = "Merge as larger + log(1 + exp(smaller - larger)).",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"cp=2", "dp=2,cp=3,zero=2", "pp=2,tp=2,accum=2,cp=2", "cp=5", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
