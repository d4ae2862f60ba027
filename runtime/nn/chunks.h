// Where the chunks of a cut sequence lie.
#pragma once

#include "runtime/nn/sequence_cut.h"

enum { RK_MAX_CHUNKS = 2 }; // in a piece

static inline int rk_chunks_in_piece(const rk_sequence_cut *cut) {
    return cut->zigzag ? 2 : 1;
}

// The place, among all of the sequence's chunks, of a chunk of the piece that rank `index` has.
static inline int rk_chunk_place(const rk_sequence_cut *cut, int index, int chunk) {
    return chunk == 0 ? index : 2 * cut->parts - 1 - index;
}
