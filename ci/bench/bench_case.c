// The cases that `make bench` times as checked cells. They have no bug, and are linked into a
// program of their own.
#include "harness/case/case.h"

// The model, optimizer and sizes of workloads/mlp.
static void set_up_mlp(rk_context *ctx, rk_scenario *scenario) {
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

// Residual blocks, since without them the gradients of so deep a model would vanish.
static void set_up_deep(rk_context *ctx, rk_scenario *scenario, int count) {
    enum { WIDTH = 8, LAYERS_PER_BLOCK = 5 };
    rk_module **layers = RK_NEW(ctx, rk_module *, count);
    if (!layers)
        return;
    for (rk_module **block = layers; block < layers + count; block += LAYERS_PER_BLOCK) {
        block[0] = rk_skip_layer(ctx, RK_PUSH_SKIP);
        block[1] = rk_layernorm(ctx, WIDTH, 1e-5);
        block[2] = rk_linear(ctx, WIDTH, WIDTH, true);
        block[3] = rk_tanh_layer(ctx);
        block[4] = rk_skip_layer(ctx, RK_ADD_SKIP);
    }
    scenario->recipe.model = rk_sequential(ctx, layers, count);
    scenario->recipe.optimizer = rk_sgd(1e-6, 0.9);
    scenario->input = scenario->target = RK_SHAPE(WIDTH);
}

static void set_up_1000_layers(rk_context *ctx, rk_scenario *scenario) {
    set_up_deep(ctx, scenario, 1000);
}

static void set_up_10000_layers(rk_context *ctx, rk_scenario *scenario) {
    set_up_deep(ctx, scenario, 10000);
}

static void no_mistake(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx, (void)scenario;
}

static rk_prediction predict(const rk_topology *topology) {
    (void)topology;
    return rk_shows_if(false);
}

#define BENCH_CASE(its_name, its_summary, its_setup)                                               \
    RK_CASE({                                                                                      \
        .name = (its_name),                                                                        \
        .family = "ci",                                                                            \
        .summary = (its_summary),                                                                  \
        .source = "https://pytorch.org/docs/stable/notes/ddp.html",                                \
        .origin = RK_GUARD,                                                                        \
        .mechanism = "None.",                                                                      \
        .fix = "None.",                                                                            \
        .finding = RK_REFERENCE_DIVERGENCE,                                                        \
        .predict = predict,                                                                        \
        .topologies = {"dp=4"},                                                                    \
        .batch = 24,                                                                               \
        .setup = (its_setup),                                                                      \
        .mistake = no_mistake,                                                                     \
    })

BENCH_CASE("mlp", "The mlp workload", set_up_mlp);
BENCH_CASE("layers-1000", "A model of 1,000 layers", set_up_1000_layers);
BENCH_CASE("layers-10000", "A model of 10,000 layers", set_up_10000_layers);
