#include "cases/sampler-rng/streamed_dropout.h"

typedef struct {
    int ranks;
    rk_rng *streams; // [ranks]
    rk_module *dropout;
    rk_module plain; // a copy of it, for the reference
} noise;

// The reference has all the rows, and masks each rank's from that rank's stream. It joins
// the masks and not the rows, each of whose slices would have a gradient as large as the whole.
static rk_tensor *drop_shard_by_shard(rk_context *ctx, rk_module *self, rk_tensor *x) {
    noise *own = self->state;
    rk_tensor **masks = RK_NEW(ctx, rk_tensor *, own->ranks);
    rk_tensor *ones = x ? rk_full(ctx, x->device, x->dtype, x->shape, 1) : NULL;
    for (int rank = 0; masks && rank < own->ranks; rank++) {
        rk_range rows = rk_cut((rk_range){0, rk_extent(x, 0)}, own->ranks, rank);
        own->plain.generator = &own->streams[rank];
        masks[rank] = rk_call(ctx, &own->plain, rk_slice(ctx, ones, 0, rows.first, rows.count));
    }
    return rk_mul(ctx, x, rk_concat(ctx, masks, own->ranks, 0));
}

static rk_status train_with_each_ranks_stream(rk_context *ctx, const rk_scenario *scenario) {
    noise *own = scenario->state;
    own->plain = *own->dropout;
    own->dropout->forward = drop_shard_by_shard;
    own->dropout->state = own;
    return rk_train_plainly(ctx, scenario);
}

rk_module *rk_streamed_dropout(rk_context *ctx, rk_scenario *scenario) {
    int ranks = scenario->topology->dp;
    noise own = {ranks, RK_NEW(ctx, rk_rng, ranks), .dropout = rk_dropout(ctx, 0.5)};
    if (rk_failed(ctx))
        return NULL;
    for (int rank = 0; rank < ranks; rank++)
        own.streams[rank] = rk_rng_for(scenario->seed + rank, "dropout");
    own.dropout->generator = &own.streams[rk_dp_index(scenario->topology, ctx->rank)];
    scenario->state = RK_COPY_OF(ctx, own);
    scenario->reference = train_with_each_ranks_stream;
    return own.dropout;
}
