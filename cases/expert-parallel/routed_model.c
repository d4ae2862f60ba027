#include "cases/expert-parallel/routed_model.h"

rk_batch rk_routed_batch(rk_context *ctx, const rk_scenario *scenario, int step,
                         int (*expert_of)(int64_t row, int64_t position)) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    float *x = RK_NEW(ctx, float, rk_count(batch.x));
    if (rk_read(ctx, batch.x, x) != RK_OK)
        return batch;
    int64_t length = rk_extent(batch.x, 1);
    for (int64_t token = 0; token < rk_extent(batch.x, 0) * length; token++) {
        int expert = expert_of(token / length, token % length);
        for (int i = 0; i < (expert < 0 ? RK_ROUTED_DIM : RK_ROUTED_EXPERTS); i++)
            x[token * RK_ROUTED_DIM + i] = i == expert ? 3 : 0;
    }
    rk_write(ctx, batch.x, x);
    return batch;
}

static int mostly_the_first(int64_t row, int64_t position) {
    return position % 2 ? (int)((row + position) % RK_ROUTED_EXPERTS) : 0;
}

static rk_batch unbalanced_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    return rk_routed_batch(ctx, scenario, step, mostly_the_first);
}

// Feature e adds to the logit of expert e, and outweighs the router's small weights.
static rk_tensor *steered_logits(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *weight = rk_upcast(ctx, rk_tensor_of(ctx, self, "weight"));
    x = rk_upcast(ctx, x);
    rk_tensor *learned = rk_project(ctx, x, weight, NULL);
    return rk_add(ctx, learned, rk_slice(ctx, x, -1, 0, rk_extent(weight, 0)));
}

rk_module *rk_routed_setup(rk_context *ctx, rk_scenario *scenario, rk_mixture_options options) {
    options.dim = RK_ROUTED_DIM;
    options.hidden = RK_ROUTED_HIDDEN;
    options.experts = options.experts ? options.experts : RK_ROUTED_EXPERTS;
    options.top_k = 1;
    rk_module *mixture = rk_mixture(ctx, options);
    rk_module *router = rk_child(ctx, mixture, "router");
    if (!router)
        return NULL;
    router->forward = steered_logits;
    rk_find_slot(router, "weight")->spread = 0.05;
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_layernorm(ctx, RK_ROUTED_DIM, 1e-5), mixture,
                                           rk_linear(ctx, RK_ROUTED_DIM, 3, true));
    scenario->recipe.optimizer = rk_sgd(0.05, 0);
    scenario->input = RK_SHAPE(RK_ROUTED_LENGTH, RK_ROUTED_DIM);
    scenario->target = RK_SHAPE(RK_ROUTED_LENGTH, 3);
    scenario->make_batch = unbalanced_batch;
    return mixture;
}

bool rk_cuts_routed_experts(const rk_topology *topology) {
    return topology->tp > 1 && RK_ROUTED_HIDDEN % topology->tp == 0;
}

bool rk_cuts_routed_positions(const rk_topology *topology) {
    return rk_cuts_routed_experts(topology) && topology->sp && RK_ROUTED_LENGTH % topology->tp == 0;
}
