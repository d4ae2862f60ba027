#include "cases/sync-batchnorm/normalized_classifier.h"

enum { SIDE = 64, LARGEST_F16 = 65504 };

// Pixels between 0 and 2: a mean of zero would be right by luck.
static rk_batch bright_images(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    rk_map_into(ctx, batch.x, RK_AFFINE, (rk_operands){.a = batch.x, .p = 1, .q = 1});
    return batch;
}

// Takes the ranks in one at a time, weighing the statistics so far against the next rank's.
static rk_channel_statistics merge_in_turn(rk_context *ctx, rk_tensor *summaries,
                                           rk_dtype count_dtype) {
    if (!summaries)
        return (rk_channel_statistics){0};
    int64_t width = rk_extent(summaries, 1); // the means, the summed squares, and a count
    int64_t channels = width / 2;
    rk_tensor *seen = rk_full(ctx, summaries->device, RK_F64, RK_SCALAR, 0);
    rk_tensor *mean = rk_full(ctx, summaries->device, RK_F64, RK_SHAPE(channels), 0);
    rk_tensor *squares = rk_zeros_like(ctx, mean);
    for (int64_t rank = 0; rank < rk_extent(summaries, 0); rank++) {
        int64_t first = rank * width;
        rk_tensor *next_mean = rk_alias(ctx, summaries, first, RK_SHAPE(channels));
        rk_tensor *next_squares = rk_alias(ctx, summaries, first + channels, RK_SHAPE(channels));
        rk_tensor *count = rk_alias(ctx, summaries, first + 2 * channels, RK_SCALAR);

        rk_tensor *total = rk_cast(ctx, rk_add(ctx, seen, count), count_dtype);
        rk_tensor *each =
            rk_map(ctx, RK_RATIO, (rk_operands){.a = rk_cast(ctx, total, RK_F64), .p = 1, .q = 1});
        rk_tensor *old_share = rk_mul(ctx, seen, each);
        rk_tensor *new_share = rk_mul(ctx, count, each);

        rk_tensor *gap = rk_sub(ctx, mean, next_mean);
        rk_tensor *between = rk_mul(ctx, rk_mul(ctx, gap, gap), rk_mul(ctx, seen, new_share));
        squares = rk_add(ctx, squares, rk_add(ctx, next_squares, between));
        mean = rk_add(ctx, rk_mul(ctx, mean, old_share), rk_mul(ctx, next_mean, new_share));
        seen = rk_add(ctx, seen, count);
    }
    rk_tensor *each = rk_map(ctx, RK_RATIO, (rk_operands){.a = seen, .p = 1, .q = 1});
    return (rk_channel_statistics){mean, rk_mul(ctx, squares, each), seen};
}

static rk_channel_statistics count_in_float64(rk_context *ctx, const rk_module *layer,
                                              rk_tensor *summaries, rk_tensor *own) {
    return merge_in_turn(ctx, summaries, RK_F64);
}

// Only the head trains, which spares backward the images. It starts as the identity.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *norm = rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(1, true));
    rk_module *head = rk_linear(ctx, 1, 1, false);
    if (rk_freeze(ctx, norm) != RK_OK)
        return;
    rk_find_slot(head, "weight")->center = 1;
    rk_find_slot(head, "weight")->spread = 0;
    scenario->recipe.model = RK_SEQUENTIAL(ctx, norm, rk_mean_pool(ctx), head);
    scenario->input = RK_SHAPE(1, SIDE, SIDE);
    scenario->target = RK_SHAPE(1);
    scenario->make_batch = bright_images;
    scenario->steps = 1;
    scenario->recipe.steps.sync_batchnorm.merge = count_in_float64;
}

// In f16 the total of the counts may be infinite, and then every rank's share of it is zero.
static rk_channel_statistics count_in_the_layers_dtype(rk_context *ctx, const rk_module *layer,
                                                       rk_tensor *summaries, rk_tensor *own) {
    const rk_tensor *weight = rk_tensor_of(ctx, layer, "weight");
    return weight ? merge_in_turn(ctx, summaries, weight->dtype) : (rk_channel_statistics){0};
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.sync_batchnorm.merge = count_in_the_layers_dtype;
}

// The first microbatch is the largest. A group of one merges nothing.
static bool has_a_group_beyond_f16(const rk_topology *topology) {
    int64_t values[RK_MAX_RANKS] = {0};
    for (int index = 0; index < topology->dp; index++) {
        int leader = rk_bn_leader(topology, index);
        values[leader] += rk_microbatch_rows(topology, index, 0).count * SIDE * SIDE;
        if (index != leader && values[leader] > LARGEST_F16)
            return true;
    }
    return false;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dtype == RK_BF16 && topology->batch > 256)
        return rk_cannot_tell(
            "bf16 rounds so large a count, by about as much as it rounds all else");
    if (!rk_shares_statistics(topology))
        return rk_hides(RK_NO_SHARED_STATISTICS);
    if (topology->dtype != RK_F16)
        return rk_hides("the layer is not in f16, and its dtype has the range for any count");
    return rk_shows_unless(
        !has_a_group_beyond_f16(topology),
        "no group that merges statistics has 16 images at once, so each total fits f16");
}

RK_CASE({
    .name = "syncbn-count-overflows-half-precision",
    .family = "sync-batchnorm",
    .summary = "SyncBatchNorm adds up the ranks' counts in f16, and the mean comes out as zero",
    .source = "https://github.com/pytorch/pytorch/issues/70901",
    .origin = RK_REPORTED,
    .seen_as = "With running statistics in half precision, "
               "torch.batch_norm_gather_stats_with_counts returned a mean of tensor([0., 0., 0., "
               "0.]), and no error. The reporter had given it 150 counts of 500 each.",
    .mechanism =
        "In a model converted to f16, the kernel that merges the ranks' statistics gets their "
        "counts in f16 too. It weighs each rank by its share of the total so far. Sixteen images "
        "of 64 by 64 pixels take that total past 65,504, the largest f16, though no one rank's "
        "count comes near. Every share of infinity is zero, and so is the merged mean.",
    .fix = "Add the counts in a wider type, whatever the layer's dtype.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .covers = RK_KEY_DTYPE,
    .topologies = {"dp=2,batch=16,dtype=f16", "dp=3,pp=2,batch=17,dtype=f16",
                   "dp=2,batch=15,dtype=f16", "dp=4,bn=2,batch=16,dtype=f16",
                   "dp=2,batch=16,dtype=bf16", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
