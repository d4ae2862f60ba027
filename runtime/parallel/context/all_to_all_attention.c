// Heads are independent of each other. So one all-to-all trades a piece of every head for all
// positions of some heads, each rank attends as usual, and a second all-to-all trades back.
#include "runtime/parallel/context/attention.h"

// Row i of x goes to rank i, and row i of the result has come from it.
static rk_tensor *exchange(rk_context *ctx, rk_group *group, rk_tensor *x) {
    if (!x)
        return NULL;
    return rk_to(ctx, rk_exchanged(ctx, group, rk_to(ctx, x, ctx->device), NULL, NULL), x->device);
}

rk_tensor *rk_all_to_all_attention(rk_context *ctx, const rk_sequence_cut *cut,
                                   const rk_cp_steps *steps, rk_tensor *packed, bool causal) {
    int64_t ranks = cut->parts;
    int64_t batch = rk_extent(packed, 1);
    int64_t heads = rk_extent(packed, 2) / ranks; // for each rank
    int64_t piece = rk_extent(packed, 3);
    int64_t dim = rk_extent(packed, 4);
    rk_scope scope = rk_scope_open(ctx);

    rk_tensor *x = rk_reshape(ctx, packed, RK_SHAPE(3, batch, ranks, heads, piece, dim));
    x = exchange(ctx, cut->group, rk_permute(ctx, x, (const int[]){2, 0, 1, 3, 4, 5}));
    x = rk_permute(ctx, x, (const int[]){1, 2, 3, 0, 4, 5}); // the senders' pieces in a row
    x = rk_scope_return(ctx, scope,
                        rk_reshape(ctx, x, RK_SHAPE(3, batch, heads, ranks * piece, dim)));

    rk_tensor *y = x ? rk_attend(ctx, x, causal) : NULL;

    y = rk_reshape(ctx, y, RK_SHAPE(batch, heads, ranks, piece, dim));
    y = exchange(ctx, cut->group, rk_permute(ctx, y, (const int[]){2, 3, 0, 1, 4}));
    y = y ? steps->join_heads(ctx, y) : NULL;
    y = rk_permute(ctx, y, (const int[]){1, 2, 0, 3});
    return rk_reshape(ctx, y, RK_SHAPE(1, batch, ranks * heads, piece, dim));
}
