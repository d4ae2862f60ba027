// A step: the passes over the microbatches, one reduction, clipping, the update.
#include "runtime/parallel/expert/expert.h"
#include "runtime/train/masters.h"

static void attempt(rk_context *ctx, int microbatches, void *user) {
    rk_passes *passes = user;
    passes->microbatches = microbatches;
    passes->no_sync = false;
    rk_experts_clear_tallies(ctx, passes->trainer->experts);
    if (rk_fill(ctx, passes->trainer->loss, 0) == RK_OK)
        passes->trainer->recipe.steps.run_passes(ctx, passes);
}

// Each rank multiplies its loss by the number of ranks that average their gradients, because the
// reduction later divides by it. In float16 that factor would overflow a backward pass that fits on
// one rank. So the passes get a loss scale that much smaller, and `unscale` makes up for it.
static void compute_gradients(rk_context *ctx, rk_passes *passes) {
    rk_trainer *trainer = passes->trainer;
    double scale = trainer->scaler.scale;
    trainer->scaler.scale = scale / trainer->grid.gradients->size;
    rk_experts_begin_step(ctx, trainer->experts, rk_extent(passes->shard.x, 0),
                          trainer->scales_loss ? trainer->scaler.scale : 1);
    if (trainer->retry)
        rk_retry_run(ctx, trainer->retry, rk_extent(passes->shard.x, 0), attempt, passes);
    else
        attempt(ctx, passes->microbatches, passes);
    trainer->scaler.scale = scale;
    if (!passes->no_sync)
        rk_reduce_now(ctx, passes);
}

rk_tensor *rk_trainer_norm_squared(rk_context *ctx, const rk_trainer *trainer) {
    rk_tensor *squares = rk_gradient_squares(ctx, trainer->counted);
    rk_experts_add_squares(ctx, trainer->experts, squares);
    for (int i = 0; i < trainer->grid.norm.count; i++)
        rk_all_reduce(ctx, trainer->grid.norm.items[i], squares, RK_SUM);
    return squares;
}

rk_status rk_trainer_clip(rk_context *ctx, const rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    if (trainer->recipe.clip_norm > 0)
        rk_clip_gradients(ctx, trainer->masters, rk_trainer_norm_squared(ctx, trainer),
                          trainer->recipe.clip_norm);
    return rk_scope_close(ctx, scope);
}

rk_status rk_trainer_share_buffers(rk_context *ctx, rk_trainer *trainer) {
    return trainer->recipe.steps.ddp.broadcast_buffers(ctx, trainer->grid.gradients,
                                                       trainer->buffers, 0);
}

rk_tensor *rk_trainer_input(rk_context *ctx, const rk_trainer *trainer, rk_tensor *x) {
    return x && x->dtype == RK_F32 ? rk_cast(ctx, x, trainer->topology->dtype) : x;
}

void rk_trainer_advance_rate(rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    rk_set_learning_rate(trainer->optimizer,
                         recipe->optimizer.learning_rate *
                             rk_rate_factor(&recipe->rate, ++trainer->rate_position));
}

// False if the step must be skipped.
static bool unscale(rk_context *ctx, rk_trainer *trainer) {
    int ranks = trainer->grid.gradients->size;
    RK_EACH(master, trainer->masters)
        if ((*master)->tensor->grad && ranks > 1)
            rk_scale_in_place(ctx, (*master)->tensor->grad, ranks);
    return rk_unscale(ctx, &trainer->scaler, trainer->masters, ctx->world, trainer->recipe.scaling,
                      &trainer->recipe.steps.scaler);
}

static void update(rk_context *ctx, rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    rk_pass_gradients_to_masters(trainer);
    rk_experts_finish_gradients(ctx, trainer->experts, trainer->masters);
    rk_sum_partial_gradients(ctx, trainer->grid.tp_sums, trainer->parameters, trainer->masters);
    recipe->steps.sum_ties(ctx, trainer);
    if (trainer->scales_loss && !unscale(ctx, trainer))
        return;
    recipe->steps.clip(ctx, trainer);
    rk_optimizer_step(ctx, trainer->optimizer);
    rk_publish_masters(ctx, trainer);
    recipe->steps.advance_rate(trainer);
}

rk_status rk_trainer_step(rk_context *ctx, rk_trainer *trainer, rk_batch shard) {
    return rk_failed(ctx) ? rk_status_of(ctx)
                          : rk_trainer_step_window(ctx, trainer, shard, trainer->topology->accum);
}

rk_status rk_trainer_step_window(rk_context *ctx, rk_trainer *trainer, rk_batch shard,
                                 int microbatches) {
    if (!rk_require(ctx, microbatches > 0, RK_INVALID, "a step needs a microbatch"))
        return rk_status_of(ctx);
    const rk_recipe *recipe = &trainer->recipe;
    rk_scope scope = rk_scope_open(ctx);
    rk_clear_gradients(trainer->parameters);
    rk_clear_gradients(trainer->masters);
    rk_trainer_share_buffers(ctx, trainer);
    shard.x = rk_trainer_input(ctx, trainer, shard.x);

    rk_passes passes = {
        .trainer = trainer,
        .shard = shard,
        .microbatches = microbatches,
        .loss_weight = recipe->steps.accumulation.loss_weight(ctx, trainer->grid.gradients,
                                                              recipe->loss, shard.y),
    };
    compute_gradients(ctx, &passes);
    rk_experts_balance(ctx, trainer->experts);
    update(ctx, trainer);

    // Averaged like the gradients. In a pipeline, all ranks but one add zero.
    rk_all_reduce(ctx, ctx->world, trainer->loss, RK_SUM);
    rk_scale_in_place(ctx, trainer->loss, (double)trainer->grid.pp->size / ctx->world->size);
    return rk_scope_close(ctx, scope);
}

rk_batch rk_trainer_shard(rk_context *ctx, const rk_trainer *trainer, rk_batch global) {
    if (rk_failed(ctx))
        return (rk_batch){0};
    return rk_batch_piece(ctx, global, trainer->grid.data->size, trainer->grid.data->index);
}
