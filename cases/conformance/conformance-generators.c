// After a resume on another layout, each generator goes on from where the furthest rank stood. The
// reference cannot follow draws that differ by rank, so the ranks only move their counters.
#include "cases/conformance/plain_layout.h"

// Of three ranks or more, the furthest is neither the first nor the last.
static void move_or_observe(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                            rk_batch shard) {
    int ranks = rk_world_size(scenario->topology);
    rk_rng *generator = scenario->recipe.model->generator;
    if (ctx->step < scenario->resume.after)
        generator->counter = trainer ? (ctx->rank + 1) % ranks : ranks - 1;
    else
        rk_observe(ctx, "the generator's counter",
                   rk_full(ctx, ctx->host, RK_I64, RK_SCALAR, (double)generator->counter));
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    rk_rng generator = {.key = ctx->rank};
    if (scenario->recipe.model)
        scenario->recipe.model->generator = RK_COPY_OF(ctx, generator);
    rk_topology other = *scenario->topology;
    other.tp = rk_world_size(&other);
    other.dp = other.ep = 1;
    other.bn = other.shard = 0;
    other.auto_accum = false;
    scenario->steps = 2;
    scenario->after_step = move_or_observe;
    scenario->resume.after = 1;
    scenario->resume.topology = RK_COPY_OF(ctx, other);
}

RK_CASE({
    .name = "conformance-generators",
    .family = "conformance",
    .summary = "No draw comes twice after a resume on another layout",
    .source = "",
    .predict = rk_predict_on_plain_layout,
    .topologies = {"dp=3"},
    .batch = 6,
    .setup = setup,
});
