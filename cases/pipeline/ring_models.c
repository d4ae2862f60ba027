#include "cases/pipeline/ring_models.h"

enum { VOCABULARY = RK_RING_WIDTH }; // so that the last layer is like the others

static void stack_layers_on(rk_context *ctx, rk_scenario *scenario, rk_module *first) {
    int count = 2 * scenario->topology->pp;
    rk_module **layers = RK_NEW(ctx, rk_module *, count);
    for (int i = 0; layers && i < count; i++)
        layers[i] = i == 0 ? first
                           : RK_SEQUENTIAL(ctx, rk_tanh_layer(ctx),
                                           rk_linear(ctx, RK_RING_WIDTH, RK_RING_WIDTH, true));
    scenario->recipe.model = layers ? rk_sequential(ctx, layers, count) : NULL;
    scenario->recipe.steps.run_passes = rk_run_on_ring;
}

void rk_set_up_ring(rk_context *ctx, rk_scenario *scenario) {
    stack_layers_on(ctx, scenario, rk_linear(ctx, 6, RK_RING_WIDTH, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(RK_RING_WIDTH);
}

// Row r ends in r places of padding.
static rk_batch ragged_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    int64_t rows = scenario->topology->batch;
    int64_t length = rows + 1 + step;
    rk_rng rng = rk_rng_for(scenario->seed + step, "tokens");
    int64_t *targets = RK_NEW(ctx, int64_t, rows * length);
    for (int64_t i = 0; targets && i < rows * length; i++)
        targets[i] =
            i % length < length - i / length ? rk_rng_below(&rng, VOCABULARY) : RK_IGNORED_INDEX;
    return (rk_batch){
        .x = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(rows, length), &rng, 0, VOCABULARY),
        .y = rk_tensor_from(ctx, ctx->host, RK_I64, RK_SHAPE(rows, length), targets),
        .first_sample = step * rows,
    };
}

void rk_set_up_ragged_ring(rk_context *ctx, rk_scenario *scenario) {
    stack_layers_on(ctx, scenario, rk_embedding(ctx, VOCABULARY, RK_RING_WIDTH));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->recipe.steps.ring.collate = rk_trim_padding;
    scenario->make_batch = ragged_batch;
}
