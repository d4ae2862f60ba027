#include "cases/sync-batchnorm/normalized_classifier.h"

// `summaries` has a row for each member of the layer's group, but that group is never passed on.
static rk_status gather_on_default_group(rk_context *ctx, rk_group *group, rk_tensor *summaries,
                                         rk_tensor *own) {
    return rk_all_gather(ctx, ctx->world, summaries, own);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sync_batchnorm.gather = gather_on_default_group;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_shares_statistics(topology))
        return rk_hides(RK_NO_SHARED_STATISTICS);
    bool pools = false;
    for (int index = 0; index < topology->dp; index++) {
        int size = rk_bn_size(topology, index);
        if (size == 1 || size == rk_world_size(topology))
            continue;
        if (size <= RK_MOST_GATHERED)
            return rk_shows_if(true);
        pools = true;
    }
    if (pools)
        return rk_cannot_tell("groups this large pool their statistics, and never gather them");
    return rk_hides("a group of all the ranks is as good as the default group, so the wrong call "
                    "does the right thing");
}

RK_CASE({
    .name = "syncbn-gathers-on-default-group",
    .family = "sync-batchnorm",
    .summary = "SyncBatchNorm gathers over every rank instead of over its own group",
    .source = "https://github.com/pytorch/pytorch/pull/43861",
    .origin = RK_REPORTED,
    .seen_as = "In PyTorch 1.6, SyncBatchNorm's forward failed when the layer had a process_group "
               "of only some ranks. The report quotes no message. For a list of the wrong length, "
               "all_gather said \"Tensor list input to scatter/gather must match number of "
               "collective participants\" under NCCL, and \"expected length 3, got 2\" under Gloo.",
    .mechanism =
        "Forward makes room for one set of statistics from each member of the layer's group, "
        "and then calls all-gather without naming the group. So the call goes to the default "
        "group, which has more ranks than there is room for. Two GPUs cannot form a group that "
        "is neither one rank nor all of them, which is how it reached a release.",
    .fix = "Pass the layer's group to the all-gather.",
    .finding = RK_ERROR,
    .mentions = "but group world has",
    .predict = predict,
    .topologies = {"dp=3,bn=2", "dp=4,bn=2", "dp=4,bn=0+2/1+3,accum=2,batch=6", "dp=2,pp=2", "dp=2",
                   "dp=4", "dp=4,bn=1"},
    .batch = 14,
    .setup = rk_classifier_setup,
    .mistake = mistake,
});
