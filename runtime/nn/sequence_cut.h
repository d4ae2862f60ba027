// How the sequences that a layer sees are cut among the context-parallel ranks. Axis 1 is cut into
// equal chunks, and a rank's *piece* is its chunks joined in order. A NULL cut means whole.
#pragma once

#include "runtime/tensor/traced.h"

typedef struct rk_sequence_cut rk_sequence_cut;

struct rk_sequence_cut {
    int parts;   // the ranks that have a piece each; 1 while the sequences are whole
    int index;   // of this rank among them
    bool zigzag; // two chunks each, the Nth from the start and the Nth from the end; otherwise one
    struct rk_group *group;

    // The runtime's own: attention from the piece's queries to the whole sequence's keys. It takes
    // queries, keys and values [3, batch, heads, piece, head_dim], and gives [1, ...] of the same.
    rk_tensor *(*attend)(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *packed,
                         bool causal);
};

static inline int rk_sequence_parts(const rk_sequence_cut *cut) {
    return cut ? cut->parts : 1;
}

// This rank's piece of whole sequences [batch, length, ...], of any dtype. Nothing is sent, so the
// other positions get a gradient of zero on this rank.
rk_tensor *rk_own_piece(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *whole);
