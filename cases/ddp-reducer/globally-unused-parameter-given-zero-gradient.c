#include "harness/case/case.h"

// A residual branch that every rank drops in every other step, as with stochastic depth.
static rk_tensor *sometimes_add_branch(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return ctx->step % 2 ? x : rk_add(ctx, x, rk_call(ctx, rk_child(ctx, self, "branch"), x));
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *residual = rk_module_new(ctx, "residual", sometimes_add_branch, NULL);
    rk_add_child(ctx, residual, "branch", rk_linear(ctx, 8, 8, true));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), residual,
                                           rk_tanh_layer(ctx), rk_linear(ctx, 8, 3, true));
    scenario->recipe.ddp.find_unused = true;
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static void adopt_every_average(rk_tensor *parameter, rk_tensor *average, bool used_by_any_rank) {
    rk_hold(&parameter->grad, average);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ddp.write_back = adopt_every_average;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->dp == 1, "a single data-parallel rank trains without DDP, so "
                                              "an unused parameter's gradient stays absent");
}

RK_CASE({
    .name = "globally-unused-parameter-given-zero-gradient",
    .family = "ddp-reducer",
    .summary = "A parameter that no rank used gets a zero gradient, and momentum moves it",
    .source = "https://github.com/pytorch/pytorch/issues/28294",
    .origin = RK_REPORTED,
    .seen_as = "Under DDP, a parameter that no rank had used got a grad of zeros instead of None. "
               "A maintainer pointed out that this could harm convergence under an optimizer with "
               "momentum or weight decay.",
    .mechanism = "A rank packs zeros for a parameter that it did not use, since another rank may "
                 "have. DDP then made every average a gradient, even one of nothing but zeros. "
                 "An optimizer leaves a parameter alone only if its gradient is absent, so this "
                 "one went on decaying and coasting on its momentum. The replicas stay equal, "
                 "and only a run without DDP reveals the drift.",
    .fix = "All-reduce a map of the used parameters, and write back only those that some rank "
           "used.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "branch.",
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "dp=1", "dev=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
