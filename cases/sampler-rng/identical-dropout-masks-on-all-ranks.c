#include "cases/sampler-rng/streamed_dropout.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 32, true), rk_tanh_layer(ctx),
                      rk_streamed_dropout(ctx, scenario), rk_linear(ctx, 32, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

// The seed that all ranks share for the sampler's sake seeds everything else too.
static void mistake(rk_context *ctx, rk_scenario *scenario) {
    *rk_dropout_stream(scenario) = rk_rng_for(scenario->seed, "dropout");
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(topology->dp > 1 && topology->batch > 1);
}

RK_CASE({
    .name = "identical-dropout-masks-on-all-ranks",
    .family = "sampler-rng",
    .summary = "One seed for all ranks gives them all the same dropout masks",
    .source = "https://github.com/huggingface/transformers/issues/31412",
    .origin = RK_REPORTED,
    .mechanism = "The ranks need one seed to shuffle alike, and the Trainer seeds dropout with it "
                 "too. Ranks that draw in step then drop the same units at the same places of "
                 "their batches, so averaging their gradients takes none of that noise out. The "
                 "reporter saw far larger gradient norms, and a worse model.",
    .fix = "Share the sampler's seed, and add the rank to dropout's.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=1", "pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
