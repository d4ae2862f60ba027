// A step: the passes over the microbatches, one reduction, clipping, the update.
#include "runtime/train/trainer.h"

static void attempt(rk_context *ctx, int microbatches, void *user) {
    rk_passes *passes = user;
    passes->microbatches = microbatches;
    passes->no_sync = false;
    if (rk_fill(ctx, passes->trainer->loss, 0) == RK_OK)
        passes->trainer->recipe.steps.run_passes(ctx, passes);
}

rk_status rk_trainer_clip(rk_context *ctx, const rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *squares = rk_gradient_squares(ctx, trainer->ties.counted);
    rk_all_reduce(ctx, trainer->grid.pp, squares, RK_SUM);
    rk_clip_gradients(ctx, trainer->parameters, squares, trainer->recipe.clip_norm);
    return rk_scope_close(ctx, scope);
}

void rk_trainer_advance_rate(rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    rk_set_learning_rate(trainer->optimizer,
                         recipe->optimizer.learning_rate *
                             rk_rate_factor(&recipe->rate, ++trainer->rate_position));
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

    if (!passes.no_sync)
        rk_reduce_now(ctx, &passes);
    rk_sum_tied_gradients(ctx, &trainer->ties);
    if (recipe->clip_norm > 0)
        rk_trainer_clip(ctx, trainer);
    rk_optimizer_step(ctx, trainer->optimizer);
    recipe->steps.advance_rate(trainer);

    // Averaged like the gradients. In a pipeline, all ranks but one add zero.
    rk_all_reduce(ctx, ctx->world, trainer->loss, RK_SUM);
    rk_scale_in_place(ctx, trainer->loss, 1.0 / (trainer->topology->dp * trainer->topology->tp));
    return rk_scope_close(ctx, scope);
}

rk_batch rk_trainer_shard(rk_context *ctx, const rk_trainer *trainer, rk_batch global) {
    if (rk_failed(ctx))
        return (rk_batch){0};
    return rk_batch_piece(ctx, global, trainer->grid.dp->size, trainer->grid.dp->index);
}
