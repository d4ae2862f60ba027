#include "cases/sync-batchnorm/normalized_classifier.h"

// The mean of the ranks' means, which is the mean of the values only if the counts are equal.
static rk_status average_means_of_ranks(rk_context *ctx, rk_group *group, rk_tensor *sums,
                                        int64_t own_count, const rk_tensor *count) {
    rk_scale_in_place(ctx, sums, own_count ? 1 / (double)own_count : 0);
    rk_all_reduce(ctx, group, sums, RK_SUM);
    return rk_scale_in_place(ctx, sums, 1.0 / group->size);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sync_batchnorm.average_gradient_sums = average_means_of_ranks;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_shares_statistics(topology))
        return rk_hides(RK_NO_SHARED_STATISTICS);
    return rk_shows_unless(
        !rk_has_uneven_peers(topology, topology->dp),
        "the members of each group have equally many rows, so the mean of their means is the mean");
}

RK_CASE({
    .name = "syncbn-backward-averages-rank-means",
    .family = "sync-batchnorm",
    .summary = "SyncBatchNorm's backward weighs ranks equally, whatever their batch sizes",
    .source = "https://github.com/pytorch/pytorch/pull/36382",
    .origin = RK_REPORTED,
    .seen_as = "Nothing failed. When the GPUs had batches of different sizes, SyncBatchNorm gave a "
               "wrong gradient for its input. At least one library went on using a slower layer of "
               "its own for that reason.",
    .mechanism =
        "The gradient of the input subtracts two means over the whole group's batch. Forward had "
        "learned to handle batches of unequal size, but backward went on averaging each rank's "
        "own means. The first step's loss and running statistics are right, and so are the "
        "gradients of the layer itself and of all after it. Only the layers before it go wrong.",
    .fix = "Sum over the group first, and divide by the total count that forward found.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "0.weight.grad",
    .predict = predict,
    .topologies = {"dp=2,batch=3", "dp=4,bn=2,batch=7", "dp=2,pp=2,accum=2,batch=7", "dp=2",
                   "dp=4,bn=2,batch=6", "dp=1"},
    .batch = 12,
    .setup = rk_classifier_setup,
    .mistake = mistake,
});
