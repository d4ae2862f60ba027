// DDP's join, which the trainer does not use. The ranks run out of data one after another, from
// the first on, and each shadows the others' remaining steps.
#include "cases/conformance/event_layers.h"
#include "cases/conformance/plain_layout.h"

enum { WIDTH = 4, ROWS_PER_RANK = 5 };

// Rank r has data for steps 0 to r.
static rk_batch rows_of_active_ranks(rk_context *ctx, const rk_scenario *scenario, int step) {
    int64_t rows = (int64_t)(scenario->topology->dp - step) * ROWS_PER_RANK;
    rk_rng rng = rk_rng_for(scenario->seed, rk_label_of("batch %d", step).text);
    rk_batch batch = {.first_sample = (int64_t)step * scenario->topology->dp * ROWS_PER_RANK};
    batch.x = rk_uniform(ctx, ctx->host, RK_F32, RK_SHAPE(rows, WIDTH), &rng, -1, 1);
    batch.y = rk_uniform(ctx, ctx->host, RK_F32, RK_SHAPE(rows, WIDTH), &rng, -1, 1);
    return batch;
}

// The identity, with a buffer that notes the latest step. Only an active rank's is up to date.
static rk_tensor *note_step(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_fill(ctx, rk_tensor_of(ctx, self, "step"), ctx->step);
    return x;
}

static void run_passes(rk_context *ctx, const rk_scenario *scenario, rk_join *join) {
    const rk_topology *topology = scenario->topology;
    rk_scope scope = rk_scope_open(ctx);
    rk_batch all = rows_of_active_ranks(ctx, scenario, ctx->step);
    rk_batch own = rk_batch_piece(ctx, all, topology->dp - ctx->step, ctx->rank - ctx->step);
    for (int i = 0; i < topology->accum && !rk_failed(ctx); i++) {
        rk_batch piece = rk_batch_piece(ctx, own, topology->accum, i);
        rk_join_begin_pass(ctx, join, i + 1 == topology->accum);
        ctx->first_sample = piece.first_sample;
        rk_tensor *output = rk_call(ctx, scenario->recipe.model, rk_to(ctx, piece.x, ctx->device));
        rk_tensor *errors = rk_loss_sum(ctx, RK_MSE, output, rk_to(ctx, piece.y, ctx->device));
        // DDP divides by all the ranks, joined or not.
        rk_backward(ctx, rk_scale(ctx, errors, topology->dp / (double)rk_count(all.y)));
    }
    rk_scope_close(ctx, scope);
}

static void update(rk_context *ctx, rk_module *model, rk_optimizer *optimizer) {
    rk_scope scope = rk_scope_open(ctx);
    rk_optimizer_step(ctx, optimizer);
    rk_observe_state(ctx, model, RK_PARAMETER);
    rk_scope_close(ctx, scope);
    rk_end_step(ctx);
}

// As an attempt that is rolled back, which must not count as a use of any parameter.
static void run_discarded_pass(rk_context *ctx, rk_slot_list parameters) {
    rk_scope scope = rk_scope_open(ctx);
    RK_EACH(slot, parameters)
        rk_backward(ctx, rk_sum_to(ctx, (*slot)->tensor, RK_SCALAR));
    rk_scope_close(ctx, scope);
}

// Gradients are cleared before forward, so a rank that joins still has those of its last step.
static rk_status train_and_shadow(rk_context *ctx, const rk_scenario *scenario) {
    const rk_recipe *recipe = &scenario->recipe;
    if (rk_materialize(ctx, recipe->model, scenario->seed + ctx->rank) != RK_OK)
        return rk_status_of(ctx);
    rk_slot_list parameters = rk_trainable_slots(ctx, recipe->model);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, recipe->optimizer);
    rk_ddp *ddp = rk_ddp_new(ctx, recipe->model, ctx->world, recipe->ddp, &rk_default_ddp_steps);
    rk_join *join = rk_join_new(ctx, ddp, &rk_default_join_steps);
    while (ctx->step <= ctx->rank && !rk_failed(ctx)) {
        run_discarded_pass(ctx, parameters);
        rk_clear_gradients(parameters);
        run_passes(ctx, scenario, join);
        rk_ddp_finish(ctx, ddp);
        update(ctx, recipe->model, optimizer);
    }
    while (rk_join_shadow(ctx, join))
        update(ctx, recipe->model, optimizer);
    return rk_observe_state(ctx, recipe->model, RK_BUFFER);
}

static rk_status train_alone(rk_context *ctx, const rk_scenario *scenario) {
    const rk_recipe *recipe = &scenario->recipe;
    if (rk_materialize(ctx, recipe->model, scenario->seed) != RK_OK)
        return rk_status_of(ctx);
    rk_slot_list parameters = rk_trainable_slots(ctx, recipe->model);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, recipe->optimizer);
    while (ctx->step < scenario->steps && !rk_failed(ctx)) {
        rk_scope scope = rk_scope_open(ctx);
        rk_clear_gradients(parameters);
        rk_batch all = rows_of_active_ranks(ctx, scenario, ctx->step);
        ctx->first_sample = all.first_sample;
        rk_tensor *output = rk_call(ctx, recipe->model, rk_to(ctx, all.x, ctx->device));
        rk_tensor *errors = rk_loss_sum(ctx, RK_MSE, output, rk_to(ctx, all.y, ctx->device));
        rk_backward(ctx, rk_scale(ctx, errors, 1 / (double)rk_count(all.y)));
        rk_scope_close(ctx, scope);
        update(ctx, recipe->model, optimizer);
    }
    return rk_observe_state(ctx, recipe->model, RK_BUFFER);
}

// With accumulation, some parameters are unused too.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_recipe *recipe = &scenario->recipe;
    rk_module *clock = rk_module_new(ctx, "step_note", note_step, NULL);
    rk_add_slot(ctx, clock, "step", (rk_slot){.role = RK_BUFFER});
    recipe->optimizer.weight_decay = 0.1; // which tells a gradient of zeros from none
    recipe->ddp =
        (rk_ddp_options){.bucket_bytes = 64, .find_unused = scenario->topology->accum > 1};
    rk_module *middle = recipe->ddp.find_unused
                            ? rk_rare_branch(ctx, WIDTH, 3 * ROWS_PER_RANK + 1, true)
                            : rk_linear(ctx, WIDTH, WIDTH, false);
    recipe->model = RK_SEQUENTIAL(ctx, rk_linear(ctx, WIDTH, WIDTH, true), rk_tanh_layer(ctx),
                                  clock, middle, rk_linear(ctx, WIDTH, WIDTH, true));
    scenario->steps = scenario->topology->dp;
    scenario->run = train_and_shadow;
    scenario->reference = train_alone;
}

RK_CASE({
    .name = "conformance-join",
    .family = "conformance",
    .summary = "Ranks that run out of data one after another end with the same weights and buffers",
    .source = "",
    .predict = rk_predict_on_plain_layout,
    .topologies = {"dp=3", "dp=4,accum=2"},
    .batch = ROWS_PER_RANK,
    .setup = setup,
});
