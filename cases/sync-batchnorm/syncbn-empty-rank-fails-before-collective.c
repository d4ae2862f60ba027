#include "cases/sync-batchnorm/normalized_classifier.h"

// The kernel takes [rows, channels, the rest], and leaves the rest for the reshape to work out.
static rk_tensor *summarize_as_three_axes(rk_context *ctx, rk_tensor *x, rk_shape per_channel) {
    int64_t channels = per_channel.extent[0];
    rk_tensor *flat = rk_reshape_rest(ctx, x, RK_SHAPE(rk_extent(x, 0), channels));
    return rk_default_sync_batchnorm_steps.summarize(ctx, flat, RK_SHAPE(channels, 1));
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sync_batchnorm.summarize = summarize_as_three_axes;
}

// A rank's last microbatch is its smallest.
static rk_prediction predict(const rk_topology *topology) {
    if (!rk_shares_statistics(topology))
        return rk_hides(RK_NO_SHARED_STATISTICS);
    for (int index = 0; index < topology->dp; index++)
        if (rk_bn_size(topology, index) > 1 &&
            rk_microbatch_rows(topology, index, topology->accum - 1).count == 0)
            return rk_shows_if(true);
    return rk_hides("every rank that shares its statistics has a row in each microbatch, so the "
                    "reshape can work out the last extent");
}

RK_CASE({
    .name = "syncbn-empty-rank-fails-before-collective",
    .family = "sync-batchnorm",
    .summary = "A rank with no rows fails in SyncBatchNorm, and leaves its group waiting",
    .source = "https://github.com/pytorch/pytorch/issues/36530",
    .origin = RK_REPORTED,
    .seen_as = "A worker with an empty batch crashed in torch.batch_norm_stats, with "
               "\"RuntimeError: cannot reshape tensor of 0 elements into shape [0, 3, -1] because "
               "the unspecified dimension size -1 can be any value and is ambiguous\".",
    .mechanism =
        "Before it gathers anything, a rank takes the statistics of its own input, which it "
        "reshapes to [rows, channels, -1]. With no rows, any last extent would fit, so the reshape "
        "fails. The group's batch as a whole is sound, and the other ranks are already in the "
        "all-gather.",
    .fix = "Let an empty rank take part in both passes with zeros, and a count of zero that keeps "
           "them out of the merge.",
    .finding = RK_ERROR,
    .mentions = "follows [0,3] cannot be deduced",
    .predict = predict,
    .topologies = {"dp=2,batch=1", "dp=2,pp=2,accum=2,batch=3", "dp=4,bn=2,batch=2", "dp=2",
                   "dp=3,bn=2,batch=2", "dp=1"},
    .batch = 8,
    .setup = rk_classifier_setup,
    .mistake = mistake,
});
