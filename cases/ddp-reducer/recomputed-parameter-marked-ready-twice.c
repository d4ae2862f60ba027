#include "harness/case/case.h"

// Both variants look for unused parameters as PyTorch does: in the graph that forward left.

static bool reaches(const rk_node *node, const rk_tensor *leaf) {
    for (int i = 0; node && i < node->input_count; i++)
        if (node->inputs[i].leaf == leaf || reaches(node->inputs[i].node, leaf))
            return true;
    return false;
}

static rk_tensor *note_the_graph(rk_context *ctx, const rk_passes *passes, rk_tensor *sum,
                                 const rk_tensor *targets) {
    passes->trainer->recipe.model->state = sum ? sum->node : NULL;
    return rk_mul(ctx, sum, passes->loss_weight);
}

static void mark_the_unused_first(rk_context *ctx, rk_ddp_entry *entry) {
    if (entry->ddp->armed)
        RK_EACH(other, entry->ddp->entries)
            if (!other->ready && !reaches(entry->ddp->model->state, other->slot->tensor))
                rk_ddp_mark_ready(ctx, other);
    rk_default_ddp_steps.on_gradient(ctx, entry);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *block = RK_SEQUENTIAL(ctx, rk_linear(ctx, 8, 8, true), rk_tanh_layer(ctx));
    if (!block)
        return;
    block->state = block; // for a replica to find the original by
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_recomputed(block),
                                           rk_linear(ctx, 8, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
    scenario->recipe.ddp.find_unused = true;
    scenario->recipe.steps.weigh_loss = note_the_graph;
    scenario->recipe.steps.ddp.on_gradient = mark_the_unused_first;
}

static rk_tensor *run_again_and_back(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                     int input) {
    rk_module *block = *(rk_module *const *)node->settings;
    rk_tensor *x = rk_copy_to(ctx, node->saved[0], ctx->device);
    if (!x)
        return NULL;
    x->requires_grad = true;
    rk_tensor *y = rk_forward_recording(ctx, block, x, true);
    rk_tensor *y_gradient = rk_to(ctx, gradient, ctx->device);
    rk_backward_from(ctx, &y, &y_gradient, 1);
    return rk_to(ctx, x->grad, gradient->device);
}

// The whole block is one node, whose derivative is a backward of its own.
static rk_tensor *run_reentrantly(rk_context *ctx, rk_module *block, rk_tensor *x) {
    return rk_record(ctx, rk_forward_recording(ctx, block, x, false),
                     (rk_operation){.name = "checkpoint",
                                    .derivative = run_again_and_back,
                                    .saved = {x},
                                    RK_INPUTS(x),
                                    RK_SETTINGS(block->state)});
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recompute.run = run_reentrantly;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank trains without DDP here, though PyTorch's "
                        "wrapper fails on one rank too");
    return rk_shows_unless(topology->pp > 1 || topology->auto_accum,
                           "under a pipeline or accum=auto, nothing is marked ready until all "
                           "backward passes have ended");
}

RK_CASE({
    .name = "recomputed-parameter-marked-ready-twice",
    .family = "ddp-reducer",
    .summary =
        "DDP takes a checkpointed block's weights for unused, and then their gradients arrive",
    .source = "https://github.com/pytorch/pytorch/issues/24005",
    .origin = RK_REPORTED,
    .seen_as =
        "With find_unused_parameters=True and torch.utils.checkpoint, backward failed: "
        "\"RuntimeError: Expected to mark a variable ready only once. This error is caused by use "
        "of a module parameter outside the `forward` function.\" Without the checkpoint it worked.",
    .mechanism = "A re-entrant checkpoint leaves one node in the graph for a whole block, with no "
                 "edge to the block's weights. The search for unused parameters therefore misses "
                 "them, and the reducer packs them without waiting. When backward gets to the "
                 "node, it rebuilds the block's graph and runs a backward inside the backward, "
                 "which calls the hooks of weights that are already packed.",
    .fix = "Keep the block's graph and drop only what it saves, as use_reentrant=False does.",
    .finding = RK_ERROR,
    .mentions = "marked ready twice",
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,dev=2", "dp=1", "dp=2,pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
