#include "cases/sync-batchnorm/normalized_classifier.h"

// The first data-parallel rank validates on a whole batch by itself.
static void validate_alone(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer) {
    if (trainer->grid.dp->index > 0)
        return;
    rk_batch batch = scenario->make_batch(ctx, scenario, scenario->steps);
    rk_tensor *output = rk_trainer_evaluate(ctx, trainer, batch.x);
    if (output)
        rk_observe(ctx, "output", output);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_batchnorm_options options = RK_BATCHNORM_OPTIONS(3, true);
    options.untracked = true;
    rk_classifier_setup_with(ctx, scenario, options);
    scenario->after_training = validate_alone;
}

// This is when the layer needs a batch's statistics. It is not when the other ranks are there.
static bool uses_batch_statistics(const rk_module *layer) {
    return layer->training || rk_batchnorm_options_of(layer)->untracked;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sync_batchnorm.is_shared = uses_batch_statistics;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->zero == 3 && topology->dp > 1)
        return rk_skip("under zero=3 no rank has the weights to validate alone");
    return rk_shows_unless(rk_bn_size(topology, 0) == 1,
                           "the rank that validates is alone in its group, so it waits for nobody");
}

RK_CASE({
    .name = "syncbn-communicates-in-eval-mode",
    .family = "sync-batchnorm",
    .summary = "SyncBatchNorm without running statistics still gathers in evaluation",
    .source = "https://github.com/pytorch/pytorch/issues/48988",
    .origin = RK_REPORTED,
    .seen_as =
        "Validation hung in a job with DDP and SyncBatchNorm, although the model was in eval mode. "
        "The fix traces that to track_running_stats=False, with inference on a single rank.",
    .mechanism =
        "A layer that tracks no running statistics normalises by the batch's in evaluation as "
        "well. The same test that chose those statistics also chose to share them with the group. "
        "So a script that validates on one rank stops in an all-gather that nobody else calls.",
    .fix = "Share statistics in training only, and evaluate as a plain BatchNorm does.",
    .finding = RK_DEADLOCK,
    .mentions = "on group bn",
    .predict = predict,
    .topologies = {"dp=2", "dp=4,bn=0+2/1+3", "dp=2,pp=2", "dp=3,bn=0/1+2", "dp=2,bn=1", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
