#include "harness/case/case.h"

enum { LENGTH = 4, CLASSES = 5 };

// The rest of a row is padding.
static int tokens_in_row(int64_t row) {
    return row % 2 ? LENGTH : 1;
}

static rk_batch padded_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    for (int64_t row = 0; row < rk_extent(batch.y, 0); row++)
        rk_fill(ctx,
                rk_alias(ctx, batch.y, row * LENGTH + tokens_in_row(row),
                         RK_SHAPE(LENGTH - tokens_in_row(row))),
                RK_IGNORED_INDEX);
    return batch;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_tanh_layer(ctx),
                                           rk_linear(ctx, 8, CLASSES, true));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->input = RK_SHAPE(LENGTH, 6);
    scenario->target = RK_SHAPE(LENGTH);
    scenario->classes = CLASSES;
    scenario->make_batch = padded_batch;
}

static rk_tensor *own_mean_over_microbatches(rk_context *ctx, const rk_passes *passes,
                                             rk_tensor *sum, const rk_tensor *targets) {
    double tokens = rk_item(ctx, rk_loss_count(ctx, RK_CROSS_ENTROPY, targets));
    return rk_scale(ctx, sum, tokens > 0 ? 1 / tokens / passes->microbatches : 0);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.weigh_loss = own_mean_over_microbatches;
}

static rk_prediction predict(const rk_topology *topology) {
    int first_count = 0;
    for (int piece = 0; piece < topology->dp * topology->accum; piece++) {
        rk_range rows = rk_microbatch_rows(topology, piece % topology->dp, piece / topology->dp);
        int count = 0;
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            count += tokens_in_row(row);
        if (piece > 0 && count != first_count)
            return rk_shows_if(true);
        first_count = count;
    }
    if (topology->dp * topology->accum == 1)
        return rk_hides("the batch is a single microbatch, whose own mean is the right one");
    return rk_hides("all microbatches of all ranks have as many tokens, so the mean of their means "
                    "is the mean");
}

RK_CASE({
    .name = "mean-of-micro-batch-token-means",
    .family = "gradient-accumulation",
    .summary = "Each microbatch is averaged over its own tokens, so few tokens weigh as many",
    .source = "https://github.com/meta-pytorch/torchtune/pull/1875",
    .origin = RK_REPORTED,
    .seen_as =
        "The loss curve with gradient accumulation did not match the curve without it, at the same "
        "effective batch size, when the sequences had different numbers of padding tokens.",
    .mechanism = "The loss of a microbatch is the mean over its tokens that are not padding, and "
                 "the step's loss is the mean of those means. Where microbatches or ranks have "
                 "different numbers of tokens, that is not the mean over all tokens. The same "
                 "samples then give another gradient for every way of cutting them.",
    .fix =
        "Add up the tokens' losses, and divide once, by the count of all ranks and microbatches.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"accum=2", "dp=2", "pp=2,accum=2", "accum=3", "dp=3", "dp=1"},
    .batch = 6,
    .setup = setup,
    .mistake = mistake,
});
