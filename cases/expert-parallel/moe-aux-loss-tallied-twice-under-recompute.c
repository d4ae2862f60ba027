#include "cases/expert-parallel/routed_model.h"

// Both variants recompute as Megatron does: forward runs without a graph, and then again with one
// inside backward, on the layer itself.

static rk_tensor *rerun_inside_backward(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                        int input) {
    rk_module *const *layer = node->settings;
    rk_tensor *leaf = rk_detach(ctx, node->saved[0]);
    if (!leaf)
        return NULL;
    leaf->requires_grad = true;
    rk_tensor *again = rk_forward_recording(ctx, *layer, leaf, true);
    rk_backward_from(ctx, &again, &gradient, 1);
    return leaf->grad;
}

static rk_tensor *checkpoint(rk_context *ctx, rk_module *layer, rk_tensor *x) {
    rk_operation whole_layer = {.name = "checkpoint",
                                .derivative = rerun_inside_backward,
                                .saved = {x},
                                RK_INPUTS(x),
                                RK_SETTINGS(layer)};
    return rk_record(ctx, rk_forward_recording(ctx, layer, x, false), whole_layer);
}

static rk_status record_only_with_a_graph(rk_context *ctx, const rk_mixture_call *call,
                                          const rk_tensor *loss) {
    return ctx->records_gradients ? rk_default_expert_steps.record_loss(ctx, call, loss) : RK_OK;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_recomputed(rk_routed_setup(ctx, scenario, (rk_mixture_options){.aux_loss_weight = 0.1}));
    scenario->recipe.steps.recompute.run = checkpoint;
    scenario->recipe.steps.experts.record_loss = record_only_with_a_graph;
}

// The runtime's own step records in every forward of training. That suits the runtime's own
// recomputation, whose second run writes to a copy of the buffers.
static rk_status record_in_every_forward(rk_context *ctx, const rk_mixture_call *call,
                                         const rk_tensor *loss) {
    return rk_default_expert_steps.record_loss(ctx, call, loss);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.record_loss = record_in_every_forward;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(true);
}

RK_CASE({
    .name = "moe-aux-loss-tallied-twice-under-recompute",
    .family = "expert-parallel",
    .summary = "A recomputed router adds its balancing loss to the log twice",
    .source = "https://github.com/NVIDIA/Megatron-LM/issues/1330",
    .origin = RK_REPORTED,
    .seen_as = "With --moe-layer-recompute, the logged load_balancing_loss was about 2.2, where "
               "the same run without it logged about 1.1. Training itself was the same.",
    .mechanism = "In training mode the router adds its load-balancing loss to a running tally each "
                 "time that its forward runs. A recomputed layer runs forward twice, once without "
                 "a graph and once inside backward, and both runs add to the tally. The logged "
                 "loss doubles, so a balanced router looks badly unbalanced. The gradient comes "
                 "from the second run alone, so the weights are right. No topology hides it.",
    .fix = "Tally the loss only while gradients are being recorded.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "1.aux_loss",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_CP | RK_KEY_SHARD | RK_KEY_DTYPE,
    .topologies = {"dp=1", "dp=2,ep=2", "pp=2,accum=2", "tp=2,sp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
