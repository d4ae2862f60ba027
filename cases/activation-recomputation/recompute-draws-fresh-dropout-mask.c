#include "harness/case/case.h"

enum { WIDTH = 32 };

// There is one stream of masks, and each rank passes over the draws for the other ranks' rows.
static void skip_other_ranks_draws(rk_context *ctx, const rk_scenario *scenario,
                                   rk_trainer *trainer, rk_batch shard) {
    rk_rng *generator = scenario->state;
    generator->counter += (scenario->topology->batch - rk_extent(shard.x, 0)) * WIDTH;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    const rk_topology *topology = scenario->topology;
    rk_rng generator = rk_rng_for(scenario->seed, "dropout");
    generator.counter =
        rk_microbatch_rows(topology, rk_dp_index(topology, ctx->rank), 0).first * WIDTH;
    scenario->state = RK_COPY_OF(ctx, generator);
    rk_module *dropout = rk_dropout(ctx, 0.5);
    if (!dropout)
        return;
    dropout->generator = scenario->state;
    rk_module *block =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, WIDTH, true), rk_tanh_layer(ctx), dropout);
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_recomputed(block), rk_linear(ctx, WIDTH, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
    scenario->after_step = skip_other_ranks_draws;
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
    .mechanism = "Preserving the random state was switched off while no model had dropout, and "
                 "stayed off when one did. The block's second run takes the generator's next "
                 "numbers, so backward goes through a mask that the loss never saw. Upstream, the "
                 "loss after 150 steps was 2.5 with recomputation and 2.2 without.",
    .fix = "Take the generator back to its state on entry for the second run, and forward again "
           "afterwards.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=1", "dp=2,accum=2", "dev=2", "pp=2,accum=3"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
