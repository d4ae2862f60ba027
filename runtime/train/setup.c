// Putting a trainer together for a topology.
#include "runtime/nn/sequential.h"
#include "runtime/nn/state.h"
#include "runtime/train/trainer.h"

static rk_status run_as_the_model_needs(rk_context *ctx, rk_passes *passes) {
    return passes->trainer->recipe.graph ? rk_run_pipelined(ctx, passes)
                                         : rk_run_in_turn(ctx, passes);
}

static rk_tensor *by_the_steps_weight(rk_context *ctx, const rk_passes *passes, rk_tensor *sum,
                                      const rk_tensor *targets) {
    (void)targets;
    return rk_mul(ctx, sum, passes->loss_weight);
}

rk_recipe rk_default_recipe(void) {
    return (rk_recipe){
        .loss = RK_MSE,
        .optimizer = rk_sgd(0.1, 0.9),
        .ddp = {.bucket_bytes = 1 << 20},
        .steps =
            {
                .replicas = rk_default_replica_steps,
                .ddp = rk_default_ddp_steps,
                .accumulation = rk_default_accumulation_steps,
                .retry = rk_default_retry_steps,
                .pipeline = rk_default_pipeline_steps,
                .ring = rk_default_ring_steps,
                .sync_batchnorm = rk_default_sync_batchnorm_steps,
                .sampler = rk_default_sampler_steps,
                .run_passes = run_as_the_model_needs,
                .weigh_loss = by_the_steps_weight,
                .advance_rate = rk_trainer_advance_rate,
            },
    };
}

static bool shares_statistics(const rk_topology *topology) {
    for (int index = 0; index < topology->dp; index++)
        if (topology->bn_leader[index] != index)
            return true;
    return false;
}

static bool has_block_that_runs_its_own_module(const rk_graph *graph) {
    if (graph)
        RK_EACH(block, graph->blocks)
            if (block->module && block->compute)
                return true;
    return false;
}

// Why the model cannot run on the topology, or NULL. Nothing here depends on the rank.
static const char *obstacle(const rk_recipe *recipe, const rk_topology *topology) {
    bool synchronized = rk_has_sync_batchnorm(recipe->model);
    if (synchronized && topology->dev > 1)
        return "SyncBatchNorm takes one device a rank: use dp instead of dev";
    if (topology->dev > 1 && has_block_that_runs_its_own_module(recipe->graph))
        return "a block that calls its module itself cannot be replicated over devices";
    if (topology->pp > 1 && !recipe->graph && !rk_is_sequential(recipe->model))
        return "only a sequence of layers, or a graph of blocks, can be cut into pipeline stages";
    if (topology->auto_accum && topology->pp > 1)
        return "accum=auto cannot retry a pipeline: a stage that ran out of memory would leave the "
               "others waiting for it; give accum a number";
    if (topology->auto_accum && synchronized && shares_statistics(topology))
        return "accum=auto cannot retry SyncBatchNorm across ranks: a rank that ran out of memory "
               "would leave its group waiting for it; give accum a number, or use bn=1";
    if (topology->auto_accum && rk_communicates(recipe->model))
        return "accum=auto cannot retry a model that communicates: a rank that ran out of memory "
               "would leave the others waiting for it; give accum a number";
    return NULL;
}

static void build_model(rk_context *ctx, rk_trainer *trainer, uint64_t seed) {
    rk_recipe *recipe = &trainer->recipe;
    const rk_topology *topology = trainer->topology;
    if (topology->pp > 1 && !recipe->graph) {
        int chunks = topology->pp * (topology->schedule == RK_INTERLEAVED ? 2 : 1);
        recipe->graph = rk_graph_of_layers(ctx, recipe->model, topology->pp, chunks);
    }
    if (recipe->graph)
        rk_graph_place(ctx, recipe->graph,
                       rk_pipeline_new(ctx, trainer->grid.pp, &recipe->steps.pipeline), seed);
    else
        rk_materialize(ctx, recipe->model, seed);
    if (recipe->initial_state)
        rk_load_state(ctx, recipe->model, recipe->initial_state);
    rk_sync_batchnorm_attach(ctx, recipe->model, trainer->grid.bn, &recipe->steps.sync_batchnorm);
}

static void replicate_over_devices(rk_context *ctx, rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    if (!recipe->graph) {
        trainer->replicas =
            rk_replicas_new(ctx, recipe->model, recipe->lasting_copies, &recipe->steps.replicas);
        return;
    }
    RK_EACH(block, recipe->graph->blocks)
        if (block->module && block->owner == trainer->grid.pp->index)
            block->replicas = rk_replicas_new(ctx, block->module, recipe->lasting_copies,
                                              &recipe->steps.replicas);
}

static void prepare_updates(rk_context *ctx, rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    const rk_topology *topology = trainer->topology;
    trainer->parameters = rk_trainable_slots(ctx, recipe->model);
    trainer->ties = recipe->graph ? rk_find_ties(ctx, recipe->graph)
                                  : (rk_ties){.counted = trainer->parameters};
    trainer->optimizer = rk_optimizer_new(ctx, trainer->parameters, recipe->optimizer);
    rk_set_learning_rate(trainer->optimizer,
                         recipe->optimizer.learning_rate * rk_rate_factor(&recipe->rate, 0));
    trainer->loss = rk_full(ctx, ctx->device, RK_F64, RK_SCALAR, 0);
    if (topology->auto_accum)
        trainer->retry = rk_retry_new(ctx, recipe->model, trainer->grid.dp, topology->accum,
                                      &recipe->steps.retry);
    if (topology->dp > 1) {
        bool backward_communicates = topology->pp > 1 || rk_communicates(recipe->model);
        trainer->overlaps =
            !topology->auto_accum && !(recipe->ddp.find_unused && backward_communicates);
        trainer->ddp =
            rk_ddp_new(ctx, recipe->model, trainer->grid.dp, recipe->ddp, &recipe->steps.ddp);
    }
}

rk_trainer *rk_trainer_new(rk_context *ctx, const rk_recipe *recipe, const rk_topology *topology,
                           uint64_t seed) {
    rk_trainer *trainer = RK_NEW(ctx, rk_trainer, 1);
    if (!rk_require(ctx, recipe->model || recipe->graph, RK_INVALID, "the recipe has no model") ||
        !rk_require(ctx,
                    recipe->rate.kind == RK_CONSTANT_RATE ||
                        recipe->rate.updates > recipe->rate.warm_up,
                    RK_INVALID, "a decaying learning rate needs more updates than its warm-up has"))
        return NULL;
    *trainer = (rk_trainer){.recipe = *recipe, .topology = topology};
    if (recipe->graph)
        trainer->recipe.model = recipe->graph->root;
    const char *reason = obstacle(&trainer->recipe, topology);
    if (!rk_require(ctx, !reason, RK_UNSUPPORTED, "%s", reason))
        return NULL;
    trainer->grid = rk_grid_of(ctx, topology);
    if (!rk_failed(ctx))
        build_model(ctx, trainer, seed);
    if (rk_failed(ctx))
        return NULL;
    replicate_over_devices(ctx, trainer);
    prepare_updates(ctx, trainer);
    return rk_failed(ctx) ? NULL : trainer;
}
