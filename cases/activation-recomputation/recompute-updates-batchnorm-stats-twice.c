#include "harness/case/case.h"

// A row has 3 channels of 4 values, so even one row has statistics. The block trains no weights, as
// with affine=False, so DDP's own trouble with re-entrant checkpoints stays out of it.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *block =
        RK_SEQUENTIAL(ctx, rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, false)), rk_tanh_layer(ctx));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 5, 4, true), rk_recomputed(block),
                                           rk_linear(ctx, 4, 2, true));
    if (rk_freeze(ctx, block) != RK_OK)
        return;
    block->state = block; // a replica is gone by backward, and finds the original by this
    scenario->input = RK_SHAPE(3, 5);
    scenario->target = RK_SHAPE(3, 2);
    scenario->evaluates = true;
}

// The second run is on the module itself, with its buffers, and not on a copy.
static rk_tensor *rerun_the_module(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                   int input) {
    rk_module *const *module = node->settings;
    rk_tensor *leaf = rk_detach(ctx, rk_to(ctx, node->saved[0], ctx->device));
    if (!leaf)
        return NULL;
    leaf->requires_grad = true;
    rk_tensor *output = rk_forward_recording(ctx, *module, leaf, true);
    rk_backward_from(ctx, &output, (rk_tensor *[]){rk_to(ctx, gradient, ctx->device)}, 1);
    return rk_to(ctx, leaf->grad, gradient->device);
}

// torch.utils.checkpoint, in its re-entrant form. The other form has the same fault.
static rk_tensor *checkpoint(rk_context *ctx, rk_module *block, rk_tensor *x) {
    rk_module *module = block->state;
    rk_operation operation = {.name = "checkpoint",
                              .derivative = rerun_the_module,
                              .saved = {x},
                              RK_INPUTS(x),
                              RK_SETTINGS(module)};
    return rk_record(ctx, rk_forward_recording(ctx, block, x, false), operation);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recompute.run = checkpoint;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(true);
}

RK_CASE({
    .name = "recompute-updates-batchnorm-stats-twice",
    .family = "activation-recomputation",
    .summary = "A recomputed BatchNorm moves its running statistics twice for each batch",
    .source = "https://github.com/pytorch/pytorch/issues/96136",
    .origin = RK_REPORTED,
    .seen_as = "Runs with and without torch.utils.checkpoint did not reproduce each other, because "
               "BatchNorm's running_mean and running_var were updated twice in every step.",
    .mechanism = "In training, BatchNorm's forward also updates the running statistics and the "
                 "count of batches. torch.utils.checkpoint calls the same module again during "
                 "backward, so each batch counts twice, and a momentum of 0.1 acts as one of "
                 "0.19. The loss, the gradients and the weights are all right. No topology hides "
                 "it, but only the buffers and an evaluation show it.",
    .fix = "Let only one of the two runs update the statistics.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "running_mean",
    .predict = predict,
    .topologies = {"dp=1", "dp=2,accum=2", "dev=2", "pp=2,accum=3"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
