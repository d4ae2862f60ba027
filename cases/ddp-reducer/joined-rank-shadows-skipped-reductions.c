#include "harness/case/case.h"
#include "runtime/parallel/join.h"

typedef struct {
    rk_join_steps steps;
    rk_batch (*make_full_batch)(rk_context *ctx, const rk_scenario *scenario, int step);
} uneven_job;

// Only the first rank has data for the last step.
static int ranks_with_data(const rk_scenario *scenario, int step) {
    return step < scenario->steps - 1 ? scenario->topology->dp : 1;
}

static rk_batch make_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    const uneven_job *job = scenario->state;
    int pieces = scenario->topology->dp / ranks_with_data(scenario, step);
    return rk_batch_piece(ctx, job->make_full_batch(ctx, scenario, step), pieces, 0);
}

static void accumulate(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                       rk_join *join, int step) {
    const rk_topology *topology = scenario->topology;
    rk_scope scope = rk_scope_open(ctx);
    rk_batch batch = make_batch(ctx, scenario, step);
    rk_batch shard = rk_batch_piece(ctx, batch, ranks_with_data(scenario, step), ctx->rank);
    for (int i = 0; i < topology->accum; i++) {
        rk_join_begin_pass(ctx, join, i == topology->accum - 1);
        rk_batch piece = rk_batch_piece(ctx, shard, topology->accum, i);
        rk_tensor *y = rk_replicas_call(ctx, trainer->replicas, rk_to(ctx, piece.x, ctx->device));
        rk_tensor *sum = rk_loss_sum(ctx, RK_MSE, y, rk_to(ctx, piece.y, ctx->device));
        rk_tensor *loss = rk_scale(ctx, sum, topology->dp / (double)rk_count(batch.y));
        rk_add_in_place(ctx, trainer->loss, loss);
        rk_backward(ctx, loss);
    }
    rk_scope_close(ctx, scope);
}

static void update(rk_context *ctx, rk_trainer *trainer) {
    rk_optimizer_step(ctx, trainer->optimizer);
    rk_all_reduce(ctx, ctx->world, trainer->loss, RK_SUM);
    rk_scale_in_place(ctx, trainer->loss, 1.0 / ctx->world->size);
    rk_observe_step(ctx, trainer->recipe.model, trainer->loss, true);
    rk_fill(ctx, trainer->loss, 0);
    rk_clear_gradients(trainer->parameters);
    rk_end_step(ctx);
}

static rk_status run(rk_context *ctx, const rk_scenario *scenario) {
    const uneven_job *job = scenario->state;
    const rk_recipe *recipe = &scenario->recipe;
    rk_trainer *trainer = rk_trainer_new(ctx, recipe, scenario->topology, scenario->seed);
    if (!trainer)
        return rk_status_of(ctx);
    rk_ddp *ddp = trainer->ddp
                      ? trainer->ddp
                      : rk_ddp_new(ctx, recipe->model, ctx->world, recipe->ddp, &recipe->steps.ddp);
    rk_join *join = rk_join_new(ctx, ddp, &job->steps);
    for (int step = 0; step < scenario->steps && ctx->rank < ranks_with_data(scenario, step);
         step++) {
        accumulate(ctx, scenario, trainer, join, step);
        rk_ddp_finish(ctx, ddp);
        update(ctx, trainer);
    }
    while (rk_join_shadow(ctx, join))
        update(ctx, trainer);
    return rk_status_of(ctx);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    uneven_job job = {rk_default_join_steps, scenario->make_batch};
    scenario->state = RK_COPY_OF(ctx, job);
    scenario->make_batch = make_batch;
    scenario->run = run;
}

// Nothing is announced. A joined rank takes it that every pass reduces.
static bool assume_reduction(rk_context *ctx, rk_group *group, rk_join_intent intent) {
    return intent != RK_ACCUMULATES;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    uneven_job *job = scenario->state;
    job->steps.will_reduce = assume_reduction;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->tp > 1 || topology->cp > 1 || topology->zero || topology->dtype != RK_F32)
        return rk_skip("join is for plain DDP, in float32");
    if (topology->pp > 1)
        return rk_skip("a joined rank shadows DDP, and not a pipeline's transfers");
    if (topology->dp == 1)
        return rk_hides("a single rank has no peers to shadow once its data has run out");
    return rk_shows_unless(
        topology->accum == 1,
        "without accumulation every pass reduces, just as the joined rank assumes");
}

RK_CASE({
    .name = "joined-rank-shadows-skipped-reductions",
    .family = "ddp-reducer",
    .summary = "A rank that is out of data shadows reductions that no-sync passes never make",
    .source = "https://github.com/pytorch/pytorch/issues/44425",
    .origin = RK_REPORTED,
    .seen_as = "DDP's join() for uneven inputs did not work with model.no_sync(). Once a rank had "
               "run out of data, its all-reduces no longer matched those of the ranks that were "
               "still accumulating gradients.",
    .mechanism = "Under join(), a rank without data answers the others' collectives: a roll call "
                 "before each pass, the buffers, and then zeros for every bucket. It did so "
                 "whether or not the pass was under no_sync. Such a pass sends no buckets, so the "
                 "joined rank's first bucket met the active ranks' next roll call.",
    .fix = "Have the active ranks announce before each pass whether it reduces.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "i32[]",
    .predict = predict,
    .topologies = {"dp=2,accum=2", "dp=3,dev=2,accum=3", "dp=4", "accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
