#include "cases/context-parallel/sequence_model.h"

rk_module *rk_sequence_linear(rk_context *ctx) {
    return rk_linear(ctx, RK_SEQUENCE_WIDTH, RK_SEQUENCE_WIDTH, true);
}

rk_module *rk_sequence_model(rk_context *ctx, rk_module *first) {
    return RK_SEQUENTIAL(ctx, first, rk_attention(ctx, RK_SEQUENCE_WIDTH, RK_SEQUENCE_HEADS, true),
                         rk_layernorm(ctx, RK_SEQUENCE_WIDTH, 0.1), rk_sequence_linear(ctx));
}

void rk_set_up_sequences(rk_context *ctx, rk_scenario *scenario, rk_module *first) {
    scenario->recipe.model = rk_sequence_model(ctx, first);
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->input = RK_SHAPE(RK_SEQUENCE_LENGTH, RK_SEQUENCE_WIDTH);
    scenario->target = RK_SHAPE(RK_SEQUENCE_LENGTH);
    scenario->classes = RK_SEQUENCE_WIDTH;
    scenario->steps = 2;
}

bool rk_sequences_are_cut(const rk_topology *topology) {
    return topology->cp > 1 && RK_SEQUENCE_LENGTH % topology->cp == 0;
}
