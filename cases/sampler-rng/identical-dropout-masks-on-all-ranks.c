#include <stdlib.h>

#include "cases/sampler-rng/any_masks.h"

enum { UNITS = 60 }; // so many that no two rows get the same mask by chance

typedef struct {
    int rows;       // of the global batch
    int64_t *masks; // [rows]: a bit for each unit that was kept; 0 for another rank's row
} mask_log;

// The layer after dropout. It passes its input on, and logs where that is not zero.
static rk_tensor *log_masks(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const mask_log *log = self->state;
    float *values = RK_NEW(ctx, float, rk_count(x));
    if (rk_read(ctx, rk_upcast(ctx, x), values) != RK_OK)
        return NULL;
    for (int64_t row = 0; row < rk_extent(x, 0); row++) {
        int64_t mask = 0;
        for (int unit = 0; unit < UNITS; unit++)
            mask = 2 * mask + (values[row * UNITS + unit] != 0);
        log->masks[(ctx->first_sample + row) % log->rows] = mask;
    }
    return x;
}

static int compare_masks(const void *left, const void *right) {
    return RK_COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

// How many different masks the rows of the global batch got.
static void observe_distinct_masks(rk_context *ctx, const rk_scenario *scenario,
                                   rk_trainer *trainer, rk_batch shard) {
    const mask_log *log = rk_child(ctx, scenario->recipe.model, "3")->state;
    rk_tensor *all = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SHAPE(log->rows), log->masks);
    rk_all_reduce(ctx, ctx->world, all, RK_MAX);
    int64_t *masks = RK_NEW(ctx, int64_t, log->rows);
    if (rk_read(ctx, all, masks) != RK_OK)
        return;
    qsort(masks, log->rows, sizeof *masks, compare_masks);
    int64_t distinct = 1;
    for (int row = 1; row < log->rows; row++)
        distinct += masks[row] != masks[row - 1];
    rk_observe(ctx, "distinct_masks", rk_tensor_from(ctx, ctx->host, RK_I64, RK_SCALAR, &distinct));
}

static rk_status seed_each_rank_apart(rk_context *ctx, const rk_scenario *scenario) {
    rk_rng *generator = scenario->state;
    int rank = rk_dp_index(scenario->topology, ctx->rank);
    *generator = rk_rng_for(scenario->seed + rank, "dropout");
    return rk_train_with_any_masks(ctx, scenario);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    int rows = scenario->topology->batch;
    mask_log log = {rows, RK_NEW(ctx, int64_t, rows)};
    scenario->recipe.model = RK_SEQUENTIAL(
        ctx, rk_linear(ctx, 6, UNITS, true), rk_tanh_layer(ctx), rk_seedable_dropout(ctx, scenario),
        rk_module_new(ctx, "log_masks", log_masks, RK_COPY_OF(ctx, log)),
        rk_linear(ctx, UNITS, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
    scenario->run = seed_each_rank_apart;
    scenario->reference = rk_train_plainly_with_any_masks;
    scenario->after_step = observe_distinct_masks;
}

// The seed that all ranks share for the sampler's sake seeds everything else too.
static rk_status seed_all_ranks_alike(rk_context *ctx, const rk_scenario *scenario) {
    rk_rng *generator = scenario->state;
    *generator = rk_rng_for(scenario->seed, "dropout");
    return rk_train_with_any_masks(ctx, scenario);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = seed_all_ranks_alike;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("one rank draws all the masks, and no other repeats them");
    return rk_shows_unless(topology->batch == 1, "only the first rank has a row to mask");
}

RK_CASE({
    .name = "identical-dropout-masks-on-all-ranks",
    .family = "sampler-rng",
    .summary = "One seed for all ranks gives them all the same dropout masks",
    .source = "https://github.com/huggingface/transformers/issues/31412",
    .origin = RK_REPORTED,
    .seen_as = "GPT-2 on several GPUs had huge gradient norms and trained to a worse model, with "
               "no error. Giving each device its own seed brought the norms down.",
    .mechanism = "The ranks need one seed to shuffle alike, and the Trainer seeds dropout with it "
                 "too. Ranks that draw in step then drop the same units at the same places of "
                 "their batches, so averaging their gradients takes none of that noise out. No "
                 "mask is wrong in itself, so the case compares how many different masks a global "
                 "batch gets, and not the losses. On one rank, every row has its own.",
    .fix = "Share the sampler's seed, and add the rank to dropout's.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "distinct_masks",
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=1", "pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
