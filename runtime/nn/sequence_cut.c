#include "runtime/nn/chunks.h"

rk_tensor *rk_own_piece(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *whole) {
    if (rk_sequence_parts(cut) == 1)
        return whole;
    int each = rk_chunks_in_piece(cut);
    int all = each * cut->parts;
    if (!rk_given(ctx, whole, "own_piece") ||
        !rk_require(ctx, whole->shape.axes >= 2 && rk_extent(whole, 1) % all == 0, RK_BAD_SHAPE,
                    "own_piece: axis 1 of %s does not divide into %d chunks",
                    rk_tensor_label(whole).text, all))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    int64_t length = rk_extent(whole, 1) / all;
    rk_tensor *chunks[RK_MAX_CHUNKS] = {0};
    for (int i = 0; i < each; i++)
        chunks[i] = rk_slice(ctx, whole, 1, rk_chunk_place(cut, cut->index, i) * length, length);
    return rk_scope_return(ctx, scope, each > 1 ? rk_concat(ctx, chunks, each, 1) : chunks[0]);
}
