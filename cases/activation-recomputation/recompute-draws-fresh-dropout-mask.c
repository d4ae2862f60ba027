#include "cases/sampler-rng/streamed_dropout.h"

enum { WIDTH = 32 };

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *block = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, WIDTH, true), rk_tanh_layer(ctx),
                                     rk_streamed_dropout(ctx, scenario));
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_recomputed(block), rk_linear(ctx, WIDTH, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static rk_status leave_it_running(rk_context *ctx, rk_rng *generator, rk_rng on_entry) {
    return RK_OK;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recompute.rewind = leave_it_running;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(true);
}

RK_CASE({
    .name = "recompute-draws-fresh-dropout-mask",
    .family = "activation-recomputation",
    .summary = "A recomputed block drops other units in backward than it did in forward",
    .source = "https://github.com/allenai/OLMo-core/pull/828",
    .origin = RK_REPORTED,
    .seen_as = "Turning activation checkpointing off, which should change nothing, lowered the "
               "loss after 150 steps from 2.495 to 2.195. It came up in a sweep of throughput "
               "settings, with preserve_rng_state=False.",
    .mechanism = "Preserving the random state was switched off while no model had dropout, and "
                 "stayed off when one did. The block's second run takes the generator's next "
                 "numbers, so backward goes through a mask that the loss never saw.",
    .fix = "Take the generator back to its state on entry for the second run, and forward again "
           "afterwards.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=1", "dp=2,accum=2", "dev=2", "pp=2,accum=3"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
