// Running a trainer's model in evaluation mode.
#include "runtime/parallel/context/plan.h"
#include "runtime/train/trainer.h"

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

// Each context-parallel rank computes its piece, and ends with the whole output.
static rk_tensor *forward_by_pieces(rk_context *ctx, rk_trainer *trainer, rk_tensor *x) {
    rk_context_parallel *parallel = trainer->context_parallel;
    x = rk_own_piece(ctx, rk_cut_sequences(ctx, parallel, x ? x->shape : RK_SCALAR), x);
    rk_tensor *output = rk_trainer_forward(ctx, trainer, x).tensor;
    return output ? rk_join_pieces(ctx, rk_output_cut(parallel), output) : NULL;
}

rk_tensor *rk_trainer_evaluate(rk_context *ctx, rk_trainer *trainer, rk_tensor *x) {
    if (rk_failed(ctx))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    rk_trainer_share_buffers(ctx, trainer);
    bool recorded = ctx->records_gradients;
    ctx->records_gradients = false;
    if (trainer->replicas)
        suspend_training(ctx, trainer->replicas);
    else
        RK_EACH(block, trainer->recipe.graph->blocks)
            if (block->replicas)
                suspend_training(ctx, block->replicas);
    rk_tensor *output = forward_by_pieces(ctx, trainer, rk_trainer_input(ctx, trainer, x));
    ctx->records_gradients = recorded;
    return rk_scope_return(ctx, scope, output);
}

static void add_to_score(rk_context *ctx, rk_trainer *trainer, rk_draw draw, rk_tensor *totals) {
    rk_tensor *output = rk_trainer_evaluate(ctx, trainer, draw.rows.x);
    if (!output || trainer->grid.tp->index > 0 || trainer->grid.cp->index > 0) // they have the same
        return;
    int64_t rows = trainer->recipe.steps.sampler.rows_to_score(&draw);
    rk_tensor *targets = rk_to(ctx, rk_slice(ctx, draw.rows.y, 0, 0, rows), ctx->device);
    rk_loss loss = trainer->recipe.loss;
    rk_add_in_place(ctx, rk_alias(ctx, totals, 0, RK_SCALAR),
                    rk_smoothed_loss_sum(ctx, loss, trainer->recipe.label_smoothing,
                                         rk_slice(ctx, output, 0, 0, rows), targets));
    rk_add_in_place(ctx, rk_alias(ctx, totals, 1, RK_SCALAR), rk_loss_count(ctx, loss, targets));
}

rk_score rk_trainer_score(rk_context *ctx, rk_trainer *trainer, rk_batch data, int batch) {
    if (rk_failed(ctx))
        return (rk_score){0};
    rk_scope scope = rk_scope_open(ctx);
    rk_sampler *sampler =
        rk_sampler_new(ctx, data, (rk_sampling){.batch = batch, .tail = RK_PAD_TAIL},
                       trainer->grid.data, &trainer->recipe.steps.sampler);
    rk_tensor *totals = rk_full(ctx, ctx->device, RK_F64, RK_SHAPE(2), 0); // loss, targets
    for (int64_t i = 0; i < rk_sampler_length(sampler) && !rk_failed(ctx); i++) {
        rk_scope batch_scope = rk_scope_open(ctx);
        add_to_score(ctx, trainer, rk_sampler_next(ctx, sampler), totals);
        rk_scope_close(ctx, batch_scope);
    }
    rk_all_reduce(ctx, ctx->world, totals, RK_SUM);
    double sums[2] = {0};
    rk_read(ctx, totals, sums);
    rk_scope_close(ctx, scope);
    return (rk_score){.loss = sums[1] > 0 ? sums[0] / sums[1] : 0, .targets = (int64_t)sums[1]};
}
