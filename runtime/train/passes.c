// A step's forward and backward passes: in turn, or under a pipeline engine.
#include "runtime/parallel/pipeline/engine.h"
#include "runtime/train/trainer.h"

// What goes straight to the loss may stay cut by classes.
static rk_value forward(rk_context *ctx, rk_trainer *trainer, rk_tensor *x, bool for_loss) {
    rk_choose_layouts(trainer->tensor_parallel, x ? x->shape : RK_SCALAR,
                      for_loss && trainer->recipe.loss == RK_CROSS_ENTROPY);
    if (trainer->recipe.graph)
        return rk_graph_forward(ctx, trainer->recipe.graph, x);
    return rk_tensor_value(rk_replicas_call(ctx, trainer->replicas, rk_to(ctx, x, ctx->device)));
}

rk_value rk_trainer_forward(rk_context *ctx, rk_trainer *trainer, rk_tensor *x) {
    return forward(ctx, trainer, x, false);
}

static rk_tensor *weighted_loss(rk_context *ctx, const rk_passes *passes, rk_tensor *output,
                                rk_tensor *targets) {
    const rk_recipe *recipe = &passes->trainer->recipe;
    rk_tensor *sum =
        rk_tensor_parallel_loss(ctx, passes->trainer->tensor_parallel, recipe->loss,
                                recipe->label_smoothing, output, rk_to(ctx, targets, ctx->device));
    rk_tensor *loss = recipe->steps.weigh_loss(ctx, passes, sum, targets);
    rk_add_in_place(ctx, passes->trainer->loss, loss);
    return passes->trainer->scales_loss ? rk_scale(ctx, loss, passes->trainer->scaler.scale) : loss;
}

static void allow_reduction(void *user) {
    const rk_passes *passes = user;
    if (!passes->trainer->overlaps)
        return;
    rk_ddp_arm(passes->trainer->ddp);
    rk_zero_arm(passes->trainer->zero);
}

rk_status rk_reduce_now(rk_context *ctx, rk_passes *passes) {
    passes->no_sync = true;
    if (passes->trainer->zero)
        return rk_zero_finish(ctx, passes->trainer->zero);
    return passes->trainer->ddp ? rk_ddp_finish(ctx, passes->trainer->ddp) : rk_status_of(ctx);
}

rk_status rk_run_microbatch(rk_context *ctx, rk_passes *passes, int index, bool syncs) {
    rk_scope scope = rk_scope_open(ctx);
    rk_batch piece = rk_batch_piece(ctx, passes->shard, passes->microbatches, index);
    ctx->first_sample = piece.first_sample;
    rk_value output = forward(ctx, passes->trainer, piece.x, true);
    if (output.kind == RK_POINTER)
        return rk_scope_close(ctx, scope);
    rk_tensor *loss = weighted_loss(ctx, passes, output.tensor, piece.y);
    if (loss && syncs)
        allow_reduction(passes);
    rk_backward(ctx, loss);
    rk_scope_close(ctx, scope);
    return syncs && passes->trainer->overlaps ? rk_reduce_now(ctx, passes) : rk_status_of(ctx);
}

rk_status rk_run_in_turn(rk_context *ctx, rk_passes *passes) {
    const rk_accumulation_steps *steps = &passes->trainer->recipe.steps.accumulation;
    for (int i = 0; i < passes->microbatches && !rk_failed(ctx); i++)
        rk_run_microbatch(ctx, passes, i, steps->is_final(i, passes->microbatches));
    return rk_status_of(ctx);
}

static rk_values compute_loss(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    rk_tensor *loss = weighted_loss(ctx, block->state, rk_tensor_named(ctx, inputs, "output"),
                                    rk_tensor_named(ctx, inputs, "targets"));
    return RK_VALUES({"loss", rk_tensor_value(loss)});
}

// The loss is one more block, on the rank that holds the output.
static rk_value describe_microbatch(rk_context *ctx, rk_pipeline *pipeline, int microbatch,
                                    void *user) {
    rk_passes *passes = user;
    rk_batch piece = rk_batch_piece(ctx, passes->shard, passes->microbatches, microbatch);
    ctx->first_sample = piece.first_sample;
    rk_value output = forward(ctx, passes->trainer, piece.x, true);
    rk_block loss = {
        .name = "loss",
        .owner = rk_holder_of(pipeline, output),
        .inputs = {"output", "targets"},
        .outputs = {"loss"},
        .compute = compute_loss,
        .state = passes,
    };
    rk_values inputs =
        RK_VALUES({"output", output}, {"targets", rk_held_by(pipeline, loss.owner, piece.y)});
    return rk_call_block(ctx, pipeline, &loss, inputs).items[0].value;
}

static void allow_reduction_unless_no_sync(void *user) {
    rk_passes *passes = user;
    if (!passes->no_sync)
        allow_reduction(passes);
}

rk_status rk_run_pipelined(rk_context *ctx, rk_passes *passes) {
    const rk_graph *graph = passes->trainer->recipe.graph;
    if (!rk_require(ctx, graph, RK_INVALID,
                    "only a graph of blocks can run under a pipeline engine"))
        return rk_status_of(ctx);
    rk_engine engine = {
        .schedule = passes->trainer->topology->schedule,
        .microbatches = passes->microbatches,
        .describe = describe_microbatch,
        .before_last_backward = allow_reduction_unless_no_sync,
        .user = passes,
    };
    return rk_run_engine(ctx, graph->pipeline, &engine);
}

static rk_tensor *loss_on_ring(rk_context *ctx, rk_tensor *output, rk_tensor *targets, void *user) {
    return weighted_loss(ctx, user, output, targets);
}

static void end_no_sync(void *user) {
    rk_passes *passes = user;
    passes->no_sync = false;
    allow_reduction(passes);
}

rk_status rk_run_on_ring(rk_context *ctx, rk_passes *passes) {
    const rk_recipe *recipe = &passes->trainer->recipe;
    if (!recipe->graph)
        return rk_run_in_turn(ctx, passes);
    rk_ring ring = {
        .schedule = passes->trainer->topology->schedule,
        .batch = passes->shard,
        .microbatches = passes->microbatches,
        .steps = recipe->steps.ring,
        .loss = loss_on_ring,
        .before_final_backward = end_no_sync,
        .user = passes,
    };
    bool has_one_shape = passes->shard.x && !ring.steps.collate;
    rk_choose_layouts(passes->trainer->tensor_parallel,
                      has_one_shape ? passes->shard.x->shape : RK_SCALAR,
                      recipe->loss == RK_CROSS_ENTROPY);
    passes->no_sync = true;
    return rk_run_ring(ctx, recipe->graph, &ring);
}
