// How several ranks divide a tensor. One axis is `blocks` equal blocks, such as the queries, keys
// and values of a packed weight. A part has an equal share of every block, in the blocks' order.
#pragma once

#include "runtime/tensor/traced.h"

// Zeroed, the tensor is not cut.
typedef struct {
    int axis, blocks;
    int parts, index; // how many there are, and which this rank holds
} rk_tensor_cut;

static inline bool rk_is_cut(rk_tensor_cut cut) {
    return cut.parts > 1;
}

rk_shape rk_whole_shape(rk_tensor_cut cut, rk_shape part);

// Part `cut.index`, which may share the whole's memory. Without a cut it is `whole` itself.
rk_tensor *rk_cut_part(rk_context *ctx, rk_tensor_cut cut, rk_tensor *whole);

// The whole of a cut tensor, from all its parts [parts, ...].
rk_tensor *rk_join_parts(rk_context *ctx, rk_tensor_cut cut, rk_tensor *parts);
