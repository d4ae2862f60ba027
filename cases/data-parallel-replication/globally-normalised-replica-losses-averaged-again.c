#include "harness/case/case.h"

enum { LENGTH = 4, CLASSES = 5 };

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_gelu_layer(ctx),
                                           rk_linear(ctx, 8, CLASSES, false));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->classes = CLASSES;
    scenario->input = RK_SHAPE(LENGTH, 6);
    scenario->target = RK_SHAPE(LENGTH);
}

// `if n_gpu > 1: loss = loss.mean()`. DataParallel gathers one loss from each replica that got
// rows. Each has been divided by the tokens of the whole batch, so they add up to `total`.
static rk_tensor *mean_over_replicas(rk_context *ctx, const rk_passes *passes, rk_tensor *sum,
                                     const rk_tensor *targets) {
    rk_tensor *total = rk_mul(ctx, sum, passes->loss_weight);
    int64_t rows = rk_extent(targets, 0);
    int64_t replicas = rows < ctx->device_count ? rows : ctx->device_count;
    return replicas > 1 ? rk_scale(ctx, total, 1 / (double)replicas) : total;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.weigh_loss = mean_over_replicas;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dev == 1)
        return rk_hides(
            "with one device per process there is a single loss, and nothing to average");
    return rk_shows_unless(
        rk_largest_microbatch(topology) <= 1,
        "a microbatch of one row runs on one replica, and the mean of one loss is its sum");
}

RK_CASE({
    .name = "globally-normalised-replica-losses-averaged-again",
    .family = "data-parallel-replication",
    .summary = "The replicas' shares of the loss are averaged, where they should be added",
    .source = "https://github.com/huggingface/transformers/issues/37474",
    .origin = RK_REPORTED,
    .seen_as = "With n_gpu > 1 under DataParallel, the Trainer's training loss was the true loss "
               "divided by the number of GPUs. On one GPU it was right.",
    .mechanism = "The trainer counts the tokens of the whole batch, and every replica of "
                 "DataParallel divides its summed loss by that count. What the replicas return are "
                 "thus shares of one mean. The trainer still averages them, as it did when each "
                 "was a mean of its own. The loss and the gradients come out divided by the number "
                 "of replicas.",
    .fix = "Add the replicas' losses up whenever they were given the count of the whole batch.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dev=2", "dev=3,accum=2", "dp=2,dev=2", "dp=2", "dev=2,accum=3,batch=3", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
