// The default steps, and putting pieces together.
#include "runtime/parallel/context/context_parallel.h"

#include "runtime/nn/chunks.h"
#include "runtime/nn/layers.h"
#include "runtime/parallel/expert/mixture.h"

static rk_sequence_need piece_if_known_to_do(const rk_module *layer) {
    bool is_by_position = rk_is_linear(layer) || rk_is_embedding(layer) || rk_is_layernorm(layer) ||
                          rk_is_gated_mlp(layer) || rk_is_activation(layer);
    bool heeds_cut = rk_is_dropout(layer) || rk_is_axial_position(layer) ||
                     rk_attention_heads(layer) > 0 || rk_mixture_options_of(layer);
    return is_by_position || heeds_cut ? RK_NEEDS_PIECE : RK_NEEDS_WHOLE;
}

// larger + log(1 + exp(smaller - larger)), in which no exponent is positive.
static rk_tensor *log_add_exp(rk_context *ctx, const rk_tensor *a, const rk_tensor *b) {
    rk_tensor *larger = rk_map(ctx, RK_MAXIMUM, (rk_operands){.a = a, .b = b});
    rk_tensor *smaller = rk_map(ctx, RK_MINIMUM, (rk_operands){.a = a, .b = b});
    rk_tensor *ratio = rk_map(ctx, RK_EXP, (rk_operands){.a = rk_sub(ctx, smaller, larger)});
    rk_tensor *growth = rk_map(ctx, RK_AFFINE, (rk_operands){.a = ratio, .p = 1, .q = 1});
    return rk_add(ctx, larger, rk_map(ctx, RK_LOG, (rk_operands){.a = growth}));
}

static rk_tensor *put_senders_before_heads(rk_context *ctx, rk_tensor *received) {
    rk_tensor *moved = rk_permute(ctx, received, (const int[]){1, 2, 0, 3, 4});
    int64_t heads = rk_extent(moved, 2) * rk_extent(moved, 3);
    return rk_reshape(
        ctx, moved, RK_SHAPE(rk_extent(moved, 0), rk_extent(moved, 1), heads, rk_extent(moved, 4)));
}

// Backward sums too. So each piece's gradient is multiplied by the number of ranks, and their mean
// in the reduction is the sum that the pieces need.
static rk_tensor *sum_both_ways(rk_context *ctx, rk_group *group, rk_tensor *sum) {
    return rk_summed(ctx, group, sum);
}

const rk_cp_steps rk_default_cp_steps = {
    .need_of = piece_if_known_to_do,
    .merge = log_add_exp,
    .join_heads = put_senders_before_heads,
    .cut_targets = rk_own_piece,
    .join_loss = sum_both_ways,
};

// From the ranks' pieces, one after another, to the order of the positions.
static rk_tensor *sort_chunks(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *pieces) {
    int each = rk_chunks_in_piece(cut);
    int all = each * cut->parts;
    int64_t length = rk_extent(pieces, 1) / all;
    rk_tensor **chunks = RK_NEW(ctx, rk_tensor *, all);
    for (int i = 0; chunks && i < all; i++)
        chunks[rk_chunk_place(cut, i / each, i % each)] =
            rk_slice(ctx, pieces, 1, i * length, length);
    return chunks ? rk_concat(ctx, chunks, all, 1) : NULL;
}

rk_tensor *rk_join_pieces(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *piece) {
    if (rk_sequence_parts(cut) == 1)
        return piece;
    if (!rk_given(ctx, piece, "join_pieces"))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *whole = rk_gathered(ctx, cut->group, rk_to(ctx, piece, ctx->device), 1);
    if (cut->zigzag)
        whole = sort_chunks(ctx, cut, whole);
    return rk_scope_return(ctx, scope, rk_to(ctx, whole, piece->device));
}
