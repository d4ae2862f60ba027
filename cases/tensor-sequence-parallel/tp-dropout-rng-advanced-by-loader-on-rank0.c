#include "cases/sampler-rng/streamed_dropout.h"

// Only the first rank of a tensor-parallel group has a loader, which draws a seed for its workers.
static rk_status load_and_train(rk_context *ctx, const rk_scenario *scenario, rk_rng *generator) {
    if (ctx->rank % scenario->topology->tp == 0)
        rk_rng_below(generator, INT32_MAX);
    return rk_train_scenario(ctx, scenario);
}

static rk_status load_with_own_generator(rk_context *ctx, const rk_scenario *scenario) {
    rk_rng own = rk_rng_for(scenario->seed, "loader");
    return load_and_train(ctx, scenario, &own);
}

static rk_status load_with_default_generator(rk_context *ctx, const rk_scenario *scenario) {
    return load_and_train(ctx, scenario, rk_dropout_stream(scenario));
}

// Dropout follows the row-parallel layer, where every rank has the whole activation.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 12, true), rk_tanh_layer(ctx),
                      rk_linear(ctx, 12, 31, true), rk_streamed_dropout(ctx, scenario),
                      rk_layernorm(ctx, 31, 1e-5), rk_linear(ctx, 31, 1, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(1);
    scenario->run = load_with_own_generator;
}

// Where a stream starts is no mistake, but the reference can match only one start. So all ranks
// start a draw early, and those with a loader arrive at the reference's masks.
static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_dropout_stream(scenario)->counter--;
    scenario->run = load_with_default_generator;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(topology->tp > 1);
}

RK_CASE({
    .name = "tp-dropout-rng-advanced-by-loader-on-rank0",
    .family = "tensor-sequence-parallel",
    .summary = "The data loader takes a random number on one tensor-parallel rank only",
    .source = "https://github.com/bigscience-workshop/Megatron-DeepSpeed/pull/276",
    .origin = RK_REPORTED,
    .mechanism = "Dropout of a replicated activation needs one mask on all tensor-parallel ranks, "
                 "so they seed their default generators alike. But only the first has a data "
                 "loader, and PyTorch's takes its workers' seed from that generator. The first "
                 "rank is then a draw ahead for good. It drops other units than its peers do, and "
                 "the replicated weights get different gradients.",
    .fix = "Hand the loader a generator of its own.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"tp=2", "dp=2,tp=3,zero=1", "pp=2,tp=2,accum=2", "dp=2", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
