#include "harness/case/case.h"

typedef struct {
    int ranks;
    rk_rng *streams; // [ranks]
    rk_module *dropout;
    rk_module plain; // a copy of it, for the reference
} noise;

// The reference has all the rows, and masks each rank's from that rank's stream.
static rk_tensor *drop_shard_by_shard(rk_context *ctx, rk_module *self, rk_tensor *x) {
    noise *own = self->state;
    rk_tensor **shards = RK_NEW(ctx, rk_tensor *, own->ranks);
    for (int rank = 0; shards && rank < own->ranks; rank++) {
        rk_range rows = rk_cut((rk_range){0, rk_extent(x, 0)}, own->ranks, rank);
        own->plain.generator = &own->streams[rank];
        shards[rank] = rk_call(ctx, &own->plain, rk_slice(ctx, x, 0, rows.first, rows.count));
    }
    return rk_concat(ctx, shards, own->ranks, 0);
}

static rk_status train_with_each_ranks_stream(rk_context *ctx, const rk_scenario *scenario) {
    noise *own = scenario->state;
    own->plain = *own->dropout;
    own->dropout->forward = drop_shard_by_shard;
    own->dropout->state = own;
    return rk_train_plainly(ctx, scenario);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    int ranks = scenario->topology->dp;
    noise own = {ranks, RK_NEW(ctx, rk_rng, ranks), .dropout = rk_dropout(ctx, 0.5)};
    if (rk_failed(ctx))
        return;
    for (int rank = 0; rank < ranks; rank++)
        own.streams[rank] = rk_rng_for(scenario->seed + rank, "dropout");
    own.dropout->generator = &own.streams[rk_dp_index(scenario->topology, ctx->rank)];
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 32, true), rk_tanh_layer(ctx),
                                           own.dropout, rk_linear(ctx, 32, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
    scenario->state = RK_COPY_OF(ctx, own);
    scenario->reference = train_with_each_ranks_stream;
}

// The seed that all ranks share for the sampler's sake seeds everything else too.
static void mistake(rk_context *ctx, rk_scenario *scenario) {
    const noise *own = scenario->state;
    *own->dropout->generator = rk_rng_for(scenario->seed, "dropout");
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(topology->dp > 1 && topology->batch > 1);
}

RK_CASE({
    .name = "identical-dropout-masks-on-all-ranks",
    .family = "sampler-rng",
    .summary = "One seed for all ranks gives them all the same dropout masks",
    .source = "https://github.com/huggingface/transformers/issues/31412",
    .origin = RK_REPORTED,
    .mechanism = "The ranks need one seed to shuffle alike, and the Trainer seeds dropout with it "
                 "too. Ranks that draw in step then drop the same units at the same places of "
                 "their batches, so averaging their gradients takes none of that noise out. The "
                 "reporter saw far larger gradient norms, and a worse model.",
    .fix = "Share the sampler's seed, and add the rank to dropout's.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=1", "pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
