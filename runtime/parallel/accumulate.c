#include "runtime/parallel/accumulate.h"

rk_batch rk_batch_piece(rk_context *ctx, rk_batch batch, int pieces, int index) {
    if (!rk_require(ctx, rk_extent(batch.x, 0) == rk_extent(batch.y, 0), RK_BAD_SHAPE,
                    "a batch has %s but %s", rk_count_label(rk_extent(batch.x, 0), "input").text,
                    rk_count_label(rk_extent(batch.y, 0), "target").text))
        return (rk_batch){0};
    rk_range rows = rk_cut((rk_range){.count = rk_extent(batch.x, 0)}, pieces, index);
    return (rk_batch){
        .x = rk_slice(ctx, batch.x, 0, rows.first, rows.count),
        .y = rk_slice(ctx, batch.y, 0, rows.first, rows.count),
        .first_sample = batch.first_sample + rows.first,
    };
}

int rk_window_length(const rk_topology *topology, int64_t rows) {
    if (rows >= topology->batch)
        return topology->accum;
    return rows > 0 ? (int)((rows * topology->accum + topology->batch - 1) / topology->batch) : 1;
}

// One over the targets of the whole global batch, so that each weighs the same whichever piece it
// falls in; times the ranks, which their averaging divides by again.
static rk_tensor *weigh_by_global_count(rk_context *ctx, rk_group *group, rk_loss loss,
                                        const rk_tensor *targets) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *count = rk_to(ctx, rk_loss_count(ctx, loss, targets), ctx->device);
    rk_all_reduce(ctx, group, count, RK_SUM);
    rk_tensor *weight = rk_empty(ctx, ctx->device, RK_F32, RK_SCALAR);
    rk_map_into(ctx, weight, RK_RATIO, (rk_operands){.a = count, .p = group->size, .q = 1});
    return rk_scope_return(ctx, scope, weight);
}

static bool is_last(int microbatch, int microbatches) {
    return microbatch == microbatches - 1;
}

const rk_accumulation_steps rk_default_accumulation_steps = {
    .loss_weight = weigh_by_global_count,
    .is_final = is_last,
};
