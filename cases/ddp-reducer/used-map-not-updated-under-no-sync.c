#include "harness/case/case.h"

// A branch that few rows take: here, the first of each global batch.
static rk_tensor *route(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const int *batch = self->state;
    int64_t rows = rk_extent(x, 0);
    if (rows == 0 || ctx->first_sample % *batch != 0)
        return x;
    rk_tensor *first = rk_call(ctx, rk_child(ctx, self, "rare"), rk_slice(ctx, x, 0, 0, 1));
    rk_tensor *parts[] = {first, rk_slice(ctx, x, 0, 1, rows - 1)};
    return rk_concat(ctx, parts, RK_LENGTH(parts), 0);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *router =
        rk_module_new(ctx, "router", route, RK_COPY_OF(ctx, scenario->topology->batch));
    rk_add_child(ctx, router, "rare", rk_linear(ctx, 8, 8, true));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), router,
                                           rk_tanh_layer(ctx), rk_linear(ctx, 8, 3, true));
    scenario->recipe.ddp.find_unused = true;
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static void ignore_no_sync_passes(rk_context *ctx, rk_ddp_entry *entry) {
    if (!entry->ddp->armed)
        return;
    entry->used = true;
    rk_ddp_mark_ready(ctx, entry);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ddp.on_gradient = ignore_no_sync_passes;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp > 1 && (topology->pp > 1 || topology->auto_accum))
        return rk_cannot_tell("the trainer reduces after backward here, so every pass is no-sync");
    if (topology->dp == 1)
        return rk_hides(
            "a single data-parallel rank takes no vote, and its own gradient is the average");
    return rk_shows_unless(
        topology->accum == 1,
        "without accumulation no pass is under no_sync, so the vote covers every use");
}

RK_CASE({
    .name = "used-map-not-updated-under-no-sync",
    .family = "ddp-reducer",
    .summary = "A parameter used only in no-sync microbatches is never averaged",
    .source = "https://github.com/pytorch/pytorch/issues/69031",
    .origin = RK_REPORTED,
    .seen_as = "With gradient accumulation under no_sync and find_unused_parameters=True, DDP "
               "synchronized only the parameters that the last microbatch had used. The model "
               "disabled parts of itself at random, and their gradients differed across ranks.",
    .mechanism = "To find unused parameters, the ranks vote on which ones their backward passes "
                 "reached. Under no_sync, the gradient hook left before it had noted anything, so "
                 "the vote covered the last microbatch alone. A branch that only earlier ones took "
                 "lost the vote. Its average was thrown away, and each rank updated it with "
                 "whatever it had accumulated itself.",
    .fix = "Note the use in every backward, and forget it only after a reduction.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "rare.",
    .predict = predict,
    .topologies = {"dp=2,accum=2", "dp=3,dev=2,accum=3", "dp=4", "accum=4"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
