#include "harness/case/case.h"

enum { HIDDEN = 12 };

// The first layer is cut by columns, and the second by rows.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, HIDDEN, true), rk_tanh_layer(ctx),
                                           rk_linear(ctx, HIDDEN, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static rk_tensor *add_bias_then_sum(rk_context *ctx, rk_group *group, rk_tensor *product,
                                    rk_tensor *bias, rk_layout layout) {
    return rk_sum_into_layout(ctx, group, rk_add(ctx, product, bias), layout);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.tensor.finish_row = add_bias_then_sum;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->tp == 1)
        return rk_hides(
            "without tensor parallelism there is one product, so the bias is added once");
    return rk_shows_unless(
        HIDDEN % topology->tp != 0,
        "tp does not divide the 12 hidden features, so no layer with a bias is row-parallel");
}

RK_CASE({
    .name = "tp-row-bias-added-before-allreduce",
    .family = "tensor-sequence-parallel",
    .summary = "A row-parallel layer adds its bias once for every rank",
    .source = "https://github.com/PaddlePaddle/Paddle/pull/35186",
    .origin = RK_REPORTED,
    .seen_as = "The fix names no symptom, and only shows where the bias belongs. A user would get "
               "no error, but another output and loss from the same weights under tensor "
               "parallelism than on one GPU.",
    .mechanism = "Each rank multiplies its share of the input features, and an all-reduce adds "
                 "the products up. Paddle's layer was an ordinary linear layer followed by that "
                 "all-reduce, so every product already held the whole bias. The ranks agree with "
                 "each other, on an output that has the bias as many times as there are ranks.",
    .fix = "Add the bias to the sum, not to its terms.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"tp=2", "dp=2,tp=3,zero=3", "pp=2,tp=2,accum=2", "tp=5", "dp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
