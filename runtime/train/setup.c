// Putting a trainer together for a topology.
#include "runtime/nn/sequential.h"
#include "runtime/nn/state.h"
#include "runtime/parallel/context/plan.h"
#include "runtime/parallel/expert/expert.h"
#include "runtime/train/masters.h"

static bool shares_statistics(const rk_topology *topology) {
    for (int index = 0; index < topology->dp; index++)
        if (rk_bn_leader(topology, index) != index)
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

static const char *obstacle_to_zero(const rk_recipe *recipe, const rk_topology *topology) {
    if (topology->zero >= 2 && topology->auto_accum)
        return "accum=auto cannot retry zero=2 or zero=3, which reduce in every backward; give "
               "accum a number";
    if (topology->zero >= 2 && recipe->ddp.find_unused)
        return "zero=2 and zero=3 reduce in every backward, so each must reach every parameter; "
               "use zero=1 with find_unused";
    if (topology->zero == 3 && topology->dev > 1)
        return "zero=3 gathers a layer at a time, but replicas copy the whole model: use dp "
               "instead "
               "of dev";
    if (topology->zero == 3 && has_block_that_runs_its_own_module(recipe->graph))
        return "zero=3 cannot gather the weights of a block that calls its module itself";
    return NULL;
}

// Why the model cannot run on the topology, or NULL. Nothing here depends on the rank.
static const char *obstacle(const rk_recipe *recipe, const rk_topology *topology) {
    bool synchronized = rk_has_sync_batchnorm(recipe->model);
    if (synchronized && topology->dev > 1)
        return "SyncBatchNorm takes one device a rank: use dp instead of dev";
    if (topology->tp > 1 && topology->dev > 1)
        return "tensor parallelism takes one device a rank: use dp instead of dev";
    if (topology->tp > 1 && topology->auto_accum)
        return "accum=auto cannot retry under tensor parallelism: a rank that ran out of memory "
               "would leave its group waiting for it; give accum a number";
    if (topology->cp > 1 && topology->auto_accum)
        return "accum=auto cannot retry under context parallelism: a rank that ran out of memory "
               "would leave its group waiting for it; give accum a number";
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
    return obstacle_to_zero(recipe, topology);
}

static void build_model(rk_context *ctx, rk_trainer *trainer, uint64_t seed) {
    rk_recipe *recipe = &trainer->recipe;
    const rk_topology *topology = trainer->topology;
    bool runs_in_order = !recipe->graph || rk_graph_is_chain(recipe->graph);
    trainer->context_parallel =
        rk_context_parallel_new(ctx, runs_in_order ? recipe->model : NULL, trainer->grid.cp,
                                recipe->cp_method, &recipe->steps.cp);
    trainer->experts = rk_expert_parallel_new(ctx, recipe->model, &trainer->grid,
                                              topology->zero > 0, &recipe->steps.experts);
    trainer->tensor_parallel =
        rk_tensor_parallel_new(ctx, runs_in_order ? recipe->model : NULL, trainer->grid.tp,
                               topology->sp, &recipe->steps.tensor);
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
    rk_recompute_attach(ctx, recipe->model, &recipe->steps.recompute);
    if (!rk_failed(ctx))
        rk_context_parallel_attach(trainer->context_parallel);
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

// Before the masters are made, so that DDP gives them the first rank's values.
static void prepare_reduction(rk_context *ctx, rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    const rk_topology *topology = trainer->topology;
    trainer->parameters = rk_trainable_slots(ctx, recipe->model);
    trainer->buffers = rk_held_slots(ctx, recipe->model, RK_BUFFER);
    if (recipe->graph)
        trainer->ties = rk_find_ties(ctx, recipe->graph);
    bool backward_communicates = topology->pp > 1 || rk_communicates(recipe->model);
    trainer->overlaps = trainer->grid.gradients->size > 1 && !topology->auto_accum &&
                        !(recipe->ddp.find_unused && backward_communicates);
    if (trainer->grid.gradients->size > 1 && !topology->zero)
        trainer->ddp = rk_ddp_new(ctx, recipe->model, trainer->grid.gradients, recipe->ddp,
                                  &recipe->steps.ddp);
}

// Each element of the model counts on one rank of a pipeline, and of a tensor-parallel group.
static rk_slot_list counted_masters(rk_context *ctx, const rk_trainer *trainer, bool of_experts) {
    rk_slot_list counted = {.items = RK_NEW(ctx, rk_slot *, trainer->masters.count)};
    for (int i = 0; counted.items && i < trainer->masters.count; i++)
        if (rk_is_cut(trainer->parameters.items[i]->expert_cut) == of_experts &&
            rk_is_first_holder(trainer->ties, i) &&
            (trainer->grid.tp->index == 0 || rk_is_cut(trainer->parameters.items[i]->cut)))
            counted.items[counted.count++] = trainer->masters.items[i];
    return counted;
}

static void prepare_updates(rk_context *ctx, rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    const rk_topology *topology = trainer->topology;
    trainer->counted = counted_masters(ctx, trainer, false);
    trainer->experts->counted = counted_masters(ctx, trainer, true);
    trainer->optimizer = rk_optimizer_new(ctx, trainer->masters, recipe->optimizer);
    trainer->rate_position = -1;
    rk_trainer_advance_rate(trainer);
    trainer->scales_loss = topology->dtype == RK_F16;
    trainer->scaler.scale = recipe->scaling.initial_scale;
    trainer->loss = rk_full(ctx, ctx->device, RK_F64, RK_SCALAR, 0);
    if (topology->auto_accum)
        trainer->retry = rk_retry_new(ctx, recipe->model, trainer->grid.gradients, topology->accum,
                                      &recipe->steps.retry);
}

rk_trainer *rk_trainer_new(rk_context *ctx, const rk_recipe *recipe, const rk_topology *topology,
                           uint64_t seed) {
    rk_trainer *trainer = RK_NEW(ctx, rk_trainer, 1);
    if (!rk_require(ctx, recipe->model || recipe->graph, RK_INVALID, "the recipe has no model") ||
        !rk_require(ctx, recipe->label_smoothing >= 0 && recipe->label_smoothing <= 1, RK_INVALID,
                    "the label smoothing %g is not between 0 and 1", recipe->label_smoothing) ||
        !rk_require(ctx,
                    recipe->rate.kind == RK_CONSTANT_RATE ||
                        recipe->rate.updates > recipe->rate.warm_up,
                    RK_INVALID, "a decaying learning rate needs more updates than its warm-up has"))
        return NULL;
    *trainer = (rk_trainer){.recipe = *recipe, .topology = topology, .seed = seed};
    if (recipe->graph)
        trainer->recipe.model = recipe->graph->root;
    const char *reason = obstacle(&trainer->recipe, topology);
    rk_label by_experts = rk_obstacle_to_experts(trainer->recipe.model, topology);
    if (!rk_require(ctx, !reason && !by_experts.text[0], RK_UNSUPPORTED, "%s",
                    reason ? reason : by_experts.text))
        return NULL;
    trainer->grid = rk_grid_of(ctx, topology);
    if (!rk_failed(ctx))
        build_model(ctx, trainer, seed);
    if (!rk_failed(ctx))
        prepare_reduction(ctx, trainer);
    if (!rk_failed(ctx))
        rk_make_masters(ctx, trainer);
    if (rk_failed(ctx))
        return NULL;
    replicate_over_devices(ctx, trainer);
    prepare_updates(ctx, trainer);
    return rk_failed(ctx) ? NULL : trainer;
}
