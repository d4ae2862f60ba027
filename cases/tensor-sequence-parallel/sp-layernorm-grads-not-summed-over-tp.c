#include <string.h>

#include "harness/case/case.h"

enum { LENGTH = 12, DIM = 12 };

static const char standalone[] = "standalone_norm";

// Upstream, a block's norm is fused with the layer after it. Only the last is a module of its own.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *final_norm = rk_layernorm(ctx, DIM, 1e-5);
    if (final_norm)
        final_norm->kind = standalone;
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 4, DIM, true), rk_skip_layer(ctx, RK_PUSH_SKIP),
                      rk_layernorm(ctx, DIM, 1e-5), rk_gated_mlp(ctx, DIM, DIM, true),
                      rk_skip_layer(ctx, RK_ADD_SKIP), final_norm, rk_linear(ctx, DIM, 3, true));
    scenario->input = RK_SHAPE(LENGTH, 4);
    scenario->target = RK_SHAPE(LENGTH, 3);
}

static void mark_only_fused_layers(rk_module *layer) {
    if (strcmp(layer->kind, standalone) != 0)
        rk_default_tensor_steps.mark_partial(layer);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.tensor.mark_partial = mark_only_fused_layers;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->tp == 1)
        return rk_hides(
            "without tensor parallelism, one rank has all the positions and the whole gradient");
    if (!topology->sp)
        return rk_hides("without sequence parallelism, each copy of the norm sees all the "
                        "positions, so there is nothing to sum");
    return rk_shows_unless(
        LENGTH % topology->tp != 0,
        "tp does not divide the 12 positions, so each copy of the norm sees them all");
}

RK_CASE({
    .name = "sp-layernorm-grads-not-summed-over-tp",
    .family = "tensor-sequence-parallel",
    .summary = "The final LayerNorm learns from each rank's own positions only",
    .source = "https://github.com/NVIDIA/Megatron-LM/issues/1446",
    .origin = RK_REPORTED,
    .seen_as = "With tensor and sequence parallelism both on, the main_grad of final_layernorm's "
               "parameters was different on each tensor-parallel rank before optimizer.step(). "
               "There was no error.",
    .mechanism = "With sequence parallelism, a norm sees a slice of the positions, and its "
                 "gradient is one term of a sum. Before the update, the group adds up the "
                 "gradients of all parameters that are marked as such. Transformer Engine's "
                 "standalone norm had lost that mark. The last norm of the model is of that kind, "
                 "so each rank moved its copy by its own term.",
    .fix = "Mark the parameters of every layer that works on a slice of the positions.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "5.weight",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"tp=2,sp=1", "dp=2,tp=2,sp=1,zero=2", "pp=2,tp=3,accum=2,sp=1", "tp=2",
                   "tp=5,sp=1", "dp=2"},
    .batch = 6,
    .setup = setup,
    .mistake = mistake,
});
