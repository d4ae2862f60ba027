#include "cases/sampler-rng/any_masks.h"

// Only the first rank of a tensor-parallel group has a loader, which draws a seed for its workers.
static rk_status load_and_train(rk_context *ctx, const rk_scenario *scenario, rk_rng *generator) {
    if (ctx->rank % scenario->topology->tp == 0)
        rk_rng_below(generator, INT32_MAX);
    return rk_train_with_any_masks(ctx, scenario);
}

static rk_status load_with_own_generator(rk_context *ctx, const rk_scenario *scenario) {
    rk_rng own = rk_rng_for(scenario->seed, "loader");
    return load_and_train(ctx, scenario, &own);
}

// How far this rank's copy of the LayerNorm's weight is from that of its group's first rank.
static void observe_drift(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                          rk_batch shard) {
    rk_slot *weight = rk_find_slot(rk_child(ctx, scenario->recipe.model, "4"), "weight");
    if (!weight->tensor) // it is on another pipeline stage
        return;
    rk_tensor *whole =
        trainer ? rk_whole_of(ctx, trainer, weight, rk_master_of(trainer, weight)->tensor)
                : weight->tensor;
    rk_tensor *own = rk_copy_to(ctx, whole, ctx->device);
    rk_tensor *first = rk_copy_to(ctx, whole, ctx->device);
    rk_broadcast(ctx, trainer ? trainer->grid.tp : ctx->world, first, 0);
    rk_observe(ctx, "4.weight.drift", rk_sub(ctx, own, first));
}

// Dropout follows the row-parallel layer, where every rank has the whole activation. So the ranks
// of a tensor-parallel group share a seed.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 12, true), rk_tanh_layer(ctx),
                      rk_linear(ctx, 12, 31, true), rk_seedable_dropout(ctx, scenario),
                      rk_layernorm(ctx, 31, 1e-5), rk_linear(ctx, 31, 1, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(1);
    scenario->run = load_with_own_generator;
    scenario->reference = rk_train_plainly_with_any_masks;
    scenario->after_step = observe_drift;
}

static rk_status load_with_default_generator(rk_context *ctx, const rk_scenario *scenario) {
    rk_rng *dropouts = scenario->state;
    return load_and_train(ctx, scenario, dropouts);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = load_with_default_generator;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->tp == 1,
                           "the loader's draw only changes which masks a rank gets, and no "
                           "tensor-parallel peer needs the same ones");
}

RK_CASE({
    .name = "tp-dropout-rng-advanced-by-loader-on-rank0",
    .family = "tensor-sequence-parallel",
    .summary = "The data loader takes a random number on one tensor-parallel rank only",
    .source = "https://github.com/bigscience-workshop/Megatron-DeepSpeed/pull/276",
    .origin = RK_REPORTED,
    .seen_as = "BigScience found that torch_rng_state on tensor-parallel rank 0 was out of sync "
               "with ranks 1, 2 and 3, while it was working to keep their layer norms in sync.",
    .mechanism = "Dropout of a replicated activation needs one mask on all tensor-parallel ranks, "
                 "so they seed their default generators alike. But only the first has a data "
                 "loader, and PyTorch's takes its workers' seed from that generator. The first "
                 "rank is then a draw ahead for good. It drops other units than its peers do, and "
                 "their copies of the replicated weights drift apart. Any masks will do if the "
                 "peers share them, so the case compares that drift, and not the losses.",
    .fix = "Hand the loader a generator of its own.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "4.weight.drift",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"tp=2", "dp=2,tp=3,zero=1", "pp=2,tp=2,accum=2", "dp=2", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
