#include "harness/case/case.h"

enum { BAD_STEP = 1, SPIKE = 20 }; // an ordinary batch has a loss below 2

typedef struct {
    bool (*agree_to_skip)(rk_context *ctx, bool has_spike);
} loop_steps;

// The last row of one batch has targets so far off that no mean over rows hides them.
static rk_batch with_one_bad_row(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    int rows = scenario->topology->batch;
    if (step == BAD_STEP)
        rk_fill(ctx, rk_slice(ctx, batch.y, 0, rows - 1, 1), 10.0 * rows);
    return batch;
}

static rk_tensor *mean_loss(rk_context *ctx, rk_tensor *output, rk_tensor *targets) {
    rk_tensor *sum = rk_loss_sum(ctx, RK_MSE, output, rk_to(ctx, targets, ctx->device));
    return rk_scale(ctx, sum, 1.0 / (double)rk_count(targets));
}

static bool if_any_rank_has_a_spike(rk_context *ctx, bool has_spike) {
    return rk_any(ctx, ctx->world, has_spike);
}

static rk_status train(rk_context *ctx, const rk_scenario *scenario) {
    const loop_steps *steps = scenario->state;
    rk_trainer *trainer =
        rk_trainer_new(ctx, &scenario->recipe, scenario->topology, scenario->seed);
    for (int step = 0; step < scenario->steps && !rk_failed(ctx); step++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_batch shard = rk_trainer_shard(ctx, trainer, scenario->make_batch(ctx, scenario, step));
        rk_tensor *output = rk_trainer_evaluate(ctx, trainer, shard.x);
        bool has_spike =
            output && rk_count(output) > 0 && rk_item(ctx, mean_loss(ctx, output, shard.y)) > SPIKE;
        if (!steps->agree_to_skip(ctx, has_spike))
            rk_trainer_step(ctx, trainer, shard);
        rk_observe_wholes(ctx, trainer, RK_PARAMETER, true);
        rk_scope_close(ctx, scope);
        rk_end_step(ctx);
    }
    return rk_status_of(ctx);
}

static rk_status train_on_one_rank(rk_context *ctx, const rk_scenario *scenario) {
    rk_module *model = scenario->recipe.model;
    rk_materialize(ctx, model, scenario->seed);
    rk_slot_list parameters = rk_trainable_slots(ctx, model);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, scenario->recipe.optimizer);
    for (int step = 0; step < scenario->steps && !rk_failed(ctx); step++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_batch batch = scenario->make_batch(ctx, scenario, step);
        rk_tensor *output = rk_call(ctx, model, rk_to(ctx, batch.x, ctx->device));
        rk_tensor *loss = mean_loss(ctx, output, batch.y);
        if (rk_item(ctx, loss) <= SPIKE) {
            rk_clear_gradients(parameters);
            rk_backward(ctx, loss);
            rk_optimizer_step(ctx, optimizer);
        }
        rk_observe_state(ctx, model, RK_PARAMETER);
        rk_scope_close(ctx, scope);
        rk_end_step(ctx);
    }
    return rk_status_of(ctx);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    loop_steps steps = {.agree_to_skip = if_any_rank_has_a_spike};
    scenario->state = RK_COPY_OF(ctx, steps);
    scenario->make_batch = with_one_bad_row;
    scenario->run = train;
    scenario->reference = train_on_one_rank;
}

static bool if_rank_0_has_a_spike(rk_context *ctx, bool has_spike) {
    rk_broadcast_bytes(ctx, ctx->world, &has_spike, sizeof has_spike, 0);
    return has_spike;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    ((loop_steps *)scenario->state)->agree_to_skip = if_rank_0_has_a_spike;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp > 1)
        return rk_cannot_tell("in a pipeline, rank 0 has no loss to decide by");
    return rk_shows_unless(topology->dp == 1 || topology->batch == 1,
                           "rank 0 has the whole batch, so it sees the bad row itself");
}

RK_CASE({
    .name = "bad-batch-skip-decided-by-rank0-alone",
    .family = "faults-elasticity",
    .summary = "Rank 0 decides from its own loss whether all ranks skip a bad batch",
    .source = "https://github.com/ecmwf/WeatherGenerator/issues/2724",
    .origin = RK_REPORTED,
    .seen_as = "The report describes it from the code. A loss spike or a NaN on any rank but 0 was "
               "neither skipped nor logged, and its gradients went into every rank's update. Only "
               "the GradScaler stopped a NaN, and it did so silently.",
    .mechanism = "To keep the ranks in step, rank 0 decides whether the loss has a spike, and "
                 "broadcasts its verdict. But each rank has the loss of its own rows only. A bad "
                 "sample on any other rank is not skipped, and its gradient is averaged into every "
                 "replica, so the replicas still agree. A loss scaler happens to reject a NaN, but "
                 "nothing stops a spike that is finite.",
    .fix = "Let every rank test its own loss, and combine the flags with an all-reduce of MAX.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".weight",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2", "dp=4,accum=2", "dp=3,zero=2", "dp=1", "dp=2,batch=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
