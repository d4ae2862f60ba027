#include "cases/sync-batchnorm/normalized_classifier.h"

// What each peer contributes is a mean and a variance. The only count at hand is this rank's.
static rk_channel_statistics merge_with_own_count(rk_context *ctx, const rk_module *layer,
                                                  rk_tensor *summaries, rk_tensor *own) {
    int64_t channels = rk_batchnorm_options_of(layer)->features;
    rk_tensor *means = rk_slice(ctx, summaries, 1, 0, channels);
    rk_tensor *counts = rk_slice(ctx, summaries, 1, 2 * channels, 1);
    rk_tensor *variances =
        rk_mul(ctx, rk_slice(ctx, summaries, 1, channels, channels),
               rk_map(ctx, RK_RATIO, (rk_operands){.a = counts, .p = 1, .q = 1}));

    rk_tensor *count = rk_expand(ctx, rk_slice(ctx, own, 0, 2 * channels, 1), RK_F64,
                                 RK_SHAPE(rk_extent(summaries, 0), 1));
    rk_tensor *assumed[] = {means, rk_mul(ctx, variances, count), count};
    return rk_default_sync_batchnorm_steps.merge(ctx, layer, rk_concat(ctx, assumed, 3, 1), own);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sync_batchnorm.merge = merge_with_own_count;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_shares_statistics(topology))
        return rk_hides(RK_NO_SHARED_STATISTICS);
    bool in_first_group = rk_has_uneven_peers(topology, 1);
    if (!in_first_group && rk_has_uneven_peers(topology, topology->dp))
        return rk_cannot_tell("only the first group's running statistics are kept and compared; in "
                              "another group, the bug shows as a wrong loss instead");
    for (int index = 0; !in_first_group && index < topology->dp; index++)
        if (rk_bn_size(topology, index) > RK_MOST_GATHERED)
            return rk_cannot_tell("a group this large pools its statistics before it merges them, "
                                  "so even equal counts come out wrong");
    return rk_shows_unless(!in_first_group, "the members of each group have equally many rows, so "
                                            "a rank's own count is right for its peers too");
}

RK_CASE({
    .name = "syncbn-uses-local-count-for-every-peer",
    .family = "sync-batchnorm",
    .summary = "SyncBatchNorm merges statistics as if every rank had as many values as this one",
    .source = "https://github.com/pytorch/pytorch/issues/22192",
    .origin = RK_REPORTED,
    .seen_as = "SyncBatchNorm's running_var was not in sync between GPUs whose inputs differed in "
               "size, such as images of 300 by 300 pixels on one and 500 by 500 on the other.",
    .mechanism =
        "The kernel that merges the ranks' means and variances takes a single count, and each rank "
        "passes its own. When inputs differ in size, a small one weighs as much as a large one. "
        "Each rank also arrives at another total, and so at another correction of the variance's "
        "bias, so the running variances drift apart.",
    .fix = "Gather the counts too, and weigh each rank by its own.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "1.running_",
    .predict = predict,
    .topologies = {"dp=2,batch=3", "dp=4,bn=0+2/1+3,batch=6", "dp=2,pp=2,accum=2,batch=7", "dp=2",
                   "dp=4,bn=2,batch=6", "dp=1"},
    .batch = 12,
    .setup = rk_classifier_setup,
    .mistake = mistake,
});
