// A step: forward and backward over the microbatches, one reduction, clipping, the update.
#include "runtime/parallel/pipeline/engine.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/ops.h"
#include "runtime/train/trainer.h"

// The model's output: a tensor, or under a pipeline perhaps a pointer.
static rk_value forward(rk_context *ctx, rk_trainer *trainer, rk_tensor *x) {
    if (trainer->recipe.graph)
        return rk_graph_forward(ctx, trainer->recipe.graph, x);
    return rk_tensor_value(rk_replicas_call(ctx, trainer->replicas, rk_to(ctx, x, ctx->device)));
}

static rk_tensor *weighted_loss(rk_context *ctx, const rk_passes *passes, rk_tensor *output,
                                rk_tensor *targets) {
    rk_tensor *sum =
        rk_loss_sum(ctx, passes->trainer->recipe.loss, output, rk_to(ctx, targets, ctx->device));
    rk_tensor *loss = rk_mul(ctx, sum, passes->loss_weight);
    rk_add_in_place(ctx, passes->trainer->loss, loss);
    return loss;
}

static void allow_reduction(void *user) {
    const rk_passes *passes = user;
    if (passes->trainer->overlaps)
        rk_ddp_arm(passes->trainer->ddp);
}

rk_status rk_run_in_turn(rk_context *ctx, rk_passes *passes) {
    rk_trainer *trainer = passes->trainer;
    for (int i = 0; i < passes->microbatches && !rk_failed(ctx); i++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_batch piece = rk_batch_piece(ctx, passes->shard, passes->microbatches, i);
        ctx->first_sample = piece.first_sample;
        rk_value output = forward(ctx, trainer, piece.x);
        if (output.kind != RK_POINTER) {
            rk_tensor *loss = weighted_loss(ctx, passes, output.tensor, piece.y);
            if (loss && trainer->recipe.steps.accumulation.is_final(i, passes->microbatches))
                allow_reduction(passes);
            rk_backward(ctx, loss);
        }
        rk_scope_close(ctx, scope);
    }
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
    rk_value output = forward(ctx, passes->trainer, piece.x);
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

rk_status rk_run_pipelined(rk_context *ctx, rk_passes *passes) {
    const rk_graph *graph = passes->trainer->recipe.graph;
    if (!rk_require(ctx, graph, RK_INVALID,
                    "only a graph of blocks can run under a pipeline engine"))
        return rk_status_of(ctx);
    rk_engine engine = {
        .schedule = passes->trainer->topology->schedule,
        .microbatches = passes->microbatches,
        .describe = describe_microbatch,
        .before_last_backward = allow_reduction,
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
    passes->no_sync = true;
    return rk_run_ring(ctx, recipe->graph, &ring);
}

static void attempt(rk_context *ctx, int microbatches, void *user) {
    rk_passes *passes = user;
    passes->microbatches = microbatches;
    if (rk_fill(ctx, passes->trainer->loss, 0) == RK_OK)
        passes->trainer->recipe.steps.run_passes(ctx, passes);
}

static void clip(rk_context *ctx, const rk_trainer *trainer) {
    rk_tensor *squares = rk_gradient_squares(ctx, trainer->ties.counted);
    rk_all_reduce(ctx, trainer->grid.pp, squares, RK_SUM);
    rk_clip_gradients(ctx, trainer->parameters, squares, trainer->recipe.clip_norm);
}

rk_status rk_trainer_step(rk_context *ctx, rk_trainer *trainer, rk_batch shard) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    const rk_recipe *recipe = &trainer->recipe;
    rk_scope scope = rk_scope_open(ctx);
    rk_clear_gradients(trainer->parameters);
    if (trainer->ddp)
        rk_ddp_broadcast_buffers(ctx, trainer->ddp);

    rk_passes passes = {
        .trainer = trainer,
        .shard = shard,
        .loss_weight =
            recipe->steps.accumulation.loss_weight(ctx, trainer->grid.dp, recipe->loss, shard.y),
    };
    if (trainer->retry)
        rk_retry_run(ctx, trainer->retry, rk_extent(shard.x, 0), attempt, &passes);
    else
        attempt(ctx, trainer->topology->accum, &passes);

    if (trainer->ddp && !passes.no_sync)
        rk_ddp_finish(ctx, trainer->ddp);
    rk_sum_tied_gradients(ctx, &trainer->ties);
    if (recipe->clip_norm > 0)
        clip(ctx, trainer);
    rk_optimizer_step(ctx, trainer->optimizer);

    // Averaged like the gradients. In a pipeline, all ranks but one add zero.
    rk_all_reduce(ctx, ctx->world, trainer->loss, RK_SUM);
    rk_scale_in_place(ctx, trainer->loss, 1.0 / trainer->topology->dp);
    return rk_scope_close(ctx, scope);
}

rk_batch rk_trainer_shard(rk_context *ctx, const rk_trainer *trainer, rk_batch global) {
    if (rk_failed(ctx))
        return (rk_batch){0};
    return rk_batch_piece(ctx, global, trainer->grid.dp->size, trainer->grid.dp->index);
}

void rk_trainer_set_training(rk_trainer *trainer, bool training) {
    if (!trainer)
        return;
    if (trainer->replicas) {
        rk_replicas_set_training(trainer->replicas, training);
        return;
    }
    RK_EACH(block, trainer->recipe.graph->blocks)
        if (block->replicas)
            rk_replicas_set_training(block->replicas, training);
}

typedef struct {
    rk_module *module;
    bool training;
} saved_mode;

static void restore_mode(void *object) {
    const saved_mode *saved = object;
    if (saved->module)
        saved->module->training = saved->training;
}

// Until the scope closes. Each module gets its own mode back: one may be held in evaluation.
static void suspend_training(rk_context *ctx, rk_replicas *replicas) {
    for (int i = 0; i <= replicas->copy_count; i++) {
        rk_module_list modules = rk_modules(ctx, i ? replicas->copies[i - 1] : replicas->module);
        RK_EACH(module, modules) {
            saved_mode *saved = RK_NEW_OBJECT(ctx, saved_mode, restore_mode);
            if (saved)
                *saved = (saved_mode){*module, (*module)->training};
        }
    }
    if (!rk_failed(ctx))
        rk_replicas_set_training(replicas, false);
}

rk_tensor *rk_trainer_evaluate(rk_context *ctx, rk_trainer *trainer, rk_tensor *x) {
    if (rk_failed(ctx))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    if (trainer->ddp)
        rk_ddp_broadcast_buffers(ctx, trainer->ddp);
    bool recorded = ctx->records_gradients;
    ctx->records_gradients = false;
    if (trainer->replicas)
        suspend_training(ctx, trainer->replicas);
    else
        RK_EACH(block, trainer->recipe.graph->blocks)
            if (block->replicas)
                suspend_training(ctx, block->replicas);
    rk_value output = forward(ctx, trainer, x);
    ctx->records_gradients = recorded;
    return rk_scope_return(ctx, scope, output.tensor);
}
