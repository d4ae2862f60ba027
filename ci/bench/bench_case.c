// The model, optimizer and sizes of workloads/mlp as a case, so that `make bench` can time them as
// a checked cell. It is linked into a program of its own.
#include "harness/case/case.h"

static void set_up(rk_context *ctx, rk_scenario *scenario) {
    rk_recipe *recipe = &scenario->recipe;
    recipe->model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 12, 32, true), rk_relu_layer(ctx),
                                  rk_linear(ctx, 32, 32, true), rk_tanh_layer(ctx),
                                  rk_linear(ctx, 32, 16, true), rk_gelu_layer(ctx),
                                  rk_linear(ctx, 16, 5, true));
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->optimizer = rk_sgd(0.1, 0.9);
    recipe->optimizer.weight_decay = 0.01;
    recipe->ddp = rk_default_recipe().ddp;
    scenario->input = RK_SHAPE(12);
    scenario->target = RK_SCALAR;
    scenario->classes = 5;
    scenario->steps = 4;
}

static void no_mistake(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx, (void)scenario;
}

static rk_prediction predict(const rk_topology *topology) {
    (void)topology;
    return rk_shows_if(false);
}

RK_CASE({
    .name = "bench_case",
    .family = "ci",
    .summary = "The mlp workload, without a bug",
    .source = "https://pytorch.org/docs/stable/notes/ddp.html",
    .origin = RK_GUARD,
    .mechanism = "None.",
    .fix = "None.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=4"},
    .batch = 24,
    .setup = set_up,
    .mistake = no_mistake,
});
