#include "harness/case/case.h"

enum { SAMPLES = 10 };

// What the model returns as a microbatch's loss. It is over the window's average count of targets
// and not the microbatch's own, so that uneven microbatches bring in no second bug.
static rk_tensor *mean_loss(rk_context *ctx, const rk_passes *passes, rk_tensor *sum) {
    return rk_scale(ctx, rk_mul(ctx, sum, passes->loss_weight), passes->microbatches);
}

static rk_tensor *divide_by_this_windows_length(rk_context *ctx, const rk_passes *passes,
                                                rk_tensor *sum, const rk_tensor *targets) {
    return rk_scale(ctx, mean_loss(ctx, passes, sum), 1.0 / passes->microbatches);
}

// One epoch, and the first step of the next.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    int batch = scenario->topology->batch;
    rk_set_up_mlp(ctx, scenario);
    scenario->samples = SAMPLES;
    scenario->keeps_tail = true;
    scenario->steps = (SAMPLES + batch - 1) / batch + 1;
    scenario->recipe.steps.weigh_loss = divide_by_this_windows_length;
}

// loss = loss / args.gradient_accumulation_steps
static rk_tensor *divide_by_the_configured_length(rk_context *ctx, const rk_passes *passes,
                                                  rk_tensor *sum, const rk_tensor *targets) {
    return rk_scale(ctx, mean_loss(ctx, passes, sum), 1.0 / passes->trainer->topology->accum);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.weigh_loss = divide_by_the_configured_length;
}

static rk_prediction predict(const rk_topology *topology) {
    int last_rows = SAMPLES % topology->batch;
    if (topology->accum == 1)
        return rk_hides("without accumulation every window has one microbatch, as configured");
    if (last_rows == 0)
        return rk_hides("the batch size divides the epoch, so its last window is full");
    return rk_shows_unless(
        rk_window_length(topology, last_rows) >= topology->accum,
        "the epoch's last batch is short, but still makes as many microbatches as any other");
}

RK_CASE({
    .name = "short-final-window-divided-by-full-length",
    .family = "gradient-accumulation",
    .summary = "An epoch's last step has fewer microbatches, but is divided by the usual number",
    .source = "https://github.com/huggingface/transformers/pull/39659",
    .origin = RK_REPORTED,
    .seen_as = "With gradient accumulation, the logged loss and grad_norm dropped on the last step "
               "of the epoch. At a learning rate of 0, the loss read 0.9984, 0.9984, 0.4992, and "
               "then 0.9984 again.",
    .mechanism = "Each microbatch's loss is divided by the configured number of accumulation "
                 "steps. When an epoch runs out in the middle of a window, the optimizer steps "
                 "all the same, on a gradient and a loss that are too small. Here an epoch has 10 "
                 "samples. In microbatches of 2 and windows of 2, its third update has half the "
                 "size that it should.",
    .fix = "Divide by the number of microbatches that the window really has.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"accum=2", "dp=2,accum=3,batch=6", "pp=2,accum=4", "accum=2,batch=2",
                   "accum=5,batch=5", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
