#include "cases/sampler-rng/any_masks.h"

static void evaluate(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    rk_batch shard = rk_trainer_shard(ctx, trainer, scenario->make_batch(ctx, scenario, 0));
    ctx->first_sample = shard.first_sample;
    rk_tensor *output = rk_trainer_evaluate(ctx, trainer, shard.x);
    if (output)
        rk_observe_rows(ctx, "untrained_output", output, shard.first_sample);
    rk_scope_close(ctx, scope);
}

rk_status rk_train_with_any_masks(rk_context *ctx, const rk_scenario *scenario) {
    rk_trainer *trainer =
        rk_trainer_new(ctx, &scenario->recipe, scenario->topology, scenario->seed);
    evaluate(ctx, scenario, trainer);
    for (int step = 0; step < scenario->steps && !rk_failed(ctx); step++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_fault_point(ctx, scenario->injector, RK_AT_STEP);
        rk_batch shard = rk_trainer_shard(ctx, trainer, scenario->make_batch(ctx, scenario, step));
        if (rk_trainer_step(ctx, trainer, shard) == RK_OK)
            scenario->after_step(ctx, scenario, trainer, shard);
        rk_scope_close(ctx, scope);
        rk_end_step(ctx);
    }
    return rk_status_of(ctx);
}

static rk_tensor *forward(rk_context *ctx, rk_module *model, rk_batch batch) {
    ctx->first_sample = batch.first_sample;
    return rk_call(ctx, model, rk_to(ctx, batch.x, ctx->device));
}

static void evaluate_plainly(rk_context *ctx, const rk_scenario *scenario) {
    rk_module *model = scenario->recipe.model;
    rk_scope scope = rk_scope_open(ctx);
    rk_set_training(model, false);
    rk_observe(ctx, "untrained_output",
               forward(ctx, model, scenario->make_batch(ctx, scenario, 0)));
    rk_set_training(model, true);
    rk_scope_close(ctx, scope);
}

rk_status rk_train_plainly_with_any_masks(rk_context *ctx, const rk_scenario *scenario) {
    const rk_recipe *recipe = &scenario->recipe;
    rk_materialize(ctx, recipe->model, scenario->seed);
    rk_slot_list parameters = rk_trainable_slots(ctx, recipe->model);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, recipe->optimizer);
    evaluate_plainly(ctx, scenario);
    for (int step = 0; step < scenario->steps && !rk_failed(ctx); step++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_clear_gradients(parameters);
        rk_batch batch = scenario->make_batch(ctx, scenario, step);
        rk_tensor *output = forward(ctx, recipe->model, batch);
        rk_tensor *sum = rk_loss_sum(ctx, recipe->loss, output, rk_to(ctx, batch.y, ctx->device));
        rk_backward(ctx, rk_scale(ctx, sum, 1 / (double)rk_count(batch.y)));
        if (rk_optimizer_step(ctx, optimizer) == RK_OK)
            scenario->after_step(ctx, scenario, NULL, batch);
        rk_scope_close(ctx, scope);
        rk_end_step(ctx);
    }
    return rk_status_of(ctx);
}

rk_module *rk_seedable_dropout(rk_context *ctx, rk_scenario *scenario) {
    rk_rng generator = rk_rng_for(scenario->seed, "dropout");
    scenario->state = RK_COPY_OF(ctx, generator);
    rk_module *dropout = rk_dropout(ctx, 0.5);
    if (dropout)
        dropout->generator = scenario->state;
    return dropout;
}
