// Context parallelism: the ranks of a group get the same rows, and each runs the model on its piece
// of every sequence. Only attention looks at the other pieces. docs/contexts.md says what is cut.
//
// Each rank ends with the loss of the whole sequences, and the gradients that the ranks compute
// have that loss's gradient as their mean. So they are reduced just as data-parallel ones are, and
// it makes no difference to the reduction whether the sequences were cut or stayed whole.
#pragma once

#include "runtime/nn/module.h"
#include "runtime/parallel/collectives.h"

typedef enum {
    // Keys and values go round a ring of the ranks. Each rank has an early and a late chunk, so
    // that all have the same work under a causal mask.
    RK_CP_ZIGZAG_RING,
    RK_CP_CONTIGUOUS_RING,
    // DeepSpeed's Ulysses: an all-to-all gives each rank all positions of some heads.
    RK_CP_ALL_TO_ALL,
} rk_cp_method;

// What a layer needs of its input's sequences.
typedef enum {
    RK_NEEDS_WHOLE,    // all positions; and it may move axis 1, so they stay whole from there on
    RK_NEEDS_GATHERED, // all positions, but it keeps axis 1, so its output is cut again
    RK_NEEDS_PIECE,    // it works position by position, or it heeds its `sequence_cut`
} rk_sequence_need;

// In the order in which they run.
typedef struct {
    // Asked once for each layer of the model, other than sequences and skips.
    rk_sequence_need (*need_of)(const rk_module *layer);
    // In the ring: log(exp(a) + exp(b)), from the log-sum-exp of a query's scores so far and that
    // of one more block of keys. Both are f64, and `a` starts as minus infinity.
    rk_tensor *(*merge)(rk_context *ctx, const rk_tensor *a, const rk_tensor *b);
    // After the all-to-all that returns attention's output: from [sender, piece, batch, its heads,
    // head_dim] to [piece, batch, heads, head_dim].
    rk_tensor *(*join_heads)(rk_context *ctx, rk_tensor *received);
    // The targets of the model's output, which has this cut, from those of the whole sequences.
    rk_tensor *(*cut_targets)(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *targets);
    // The summed loss of the whole sequences, from that of each rank's piece.
    rk_tensor *(*join_loss)(rk_context *ctx, rk_group *group, rk_tensor *sum);
} rk_cp_steps;

extern const rk_cp_steps rk_default_cp_steps;

typedef struct rk_context_parallel rk_context_parallel;

// The whole sequences from each rank's piece: rk_own_piece's inverse, and a collective if there is
// a cut. A piece gets the sum of the ranks' gradients for its positions.
rk_tensor *rk_join_pieces(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *piece);
