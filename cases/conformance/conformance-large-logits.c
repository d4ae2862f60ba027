// Attention scores and logits in the hundreds, as late in a real training. Their exponentials
// overflow unless each softmax, however it is cut among ranks, first subtracts the maximum.
#include "harness/case/case.h"

enum { TOKENS = 12, LENGTH = 12, DIM = 8, HEADS = 2, SPREAD = 30 };

static rk_module *with_large_weights(rk_module *layer) {
    if (layer)
        rk_find_slot(layer, "weight")->spread = SPREAD;
    return layer;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, with_large_weights(rk_embedding(ctx, TOKENS, DIM)),
                      rk_attention(ctx, DIM, HEADS, true), rk_layernorm(ctx, DIM, 1e-5),
                      with_large_weights(rk_linear(ctx, DIM, TOKENS, false)));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->input = scenario->target = RK_SHAPE(LENGTH);
    scenario->classes = scenario->conformance.tokens = TOKENS;
    scenario->steps = 1; // a second one would magnify the first one's rounding
}

static rk_prediction predict(const rk_topology *topology) {
    return topology->dtype == RK_F32 ? rk_shows_if(false)
                                     : rk_skip("half precision cannot tell such scores apart");
}

RK_CASE({
    .name = "conformance-large-logits",
    .family = "conformance",
    .summary = "No softmax overflows on large scores, whole or cut among ranks",
    .source = "",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_CP,
    .topologies = {"dp=1", "tp=2", "cp=3"},
    .batch = 4,
    .setup = setup,
});
