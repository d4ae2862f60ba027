#include "harness/case/case.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.clip_norm = 0.01; // below the norm of any step's gradient
}

// torch.nn.utils.clip_grad_norm_(model.parameters(), limit)
static rk_status clip_as_on_one_rank(rk_context *ctx, const rk_trainer *trainer) {
    return rk_clip_gradients(ctx, trainer->masters, rk_gradient_squares(ctx, trainer->masters),
                             trainer->recipe.clip_norm);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.clip = clip_as_on_one_rank;
}

// A pipeline stage has only a part of the gradient too.
static rk_prediction predict(const rk_topology *topology) {
    bool is_sharded = topology->zero && topology->dp > 1;
    return rk_shows_unless(
        !is_sharded && topology->pp == 1,
        "every rank holds the whole gradient, so its own norm is the global one");
}

RK_CASE({
    .name = "fsdp-clip-norm-from-local-shard",
    .family = "zero-fsdp",
    .summary = "Each rank clips its gradient shard by the norm of that shard alone",
    .source = "https://github.com/pytorch/pytorch/issues/72548",
    .origin = RK_GUARD,
    .seen_as = "Under FSDP, torch.nn.utils.clip_grad_norm_ would return another, too small, norm "
               "on each rank. The gradient would be clipped too little, and the loss would part "
               "from DDP's with no error.",
    .mechanism = "The usual clipping function measures whatever parameters it is given, and under "
                 "sharding those are one rank's slices. Every shard is brought to the limit on its "
                 "own, so the whole gradient is longer than the limit and points elsewhere. The "
                 "ranks gather the same weights afterwards, and never disagree.",
    .fix = "Sum the squares over all shards, and scale every shard by the one factor.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2,zero=3", "dp=3,accum=2,zero=2", "dp=2,zero=1", "pp=2", "dp=2", "zero=3"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
