// The arithmetic of attention, which context parallelism shares with the layer.
#pragma once

#include "runtime/tensor/traced.h"

// From queries, keys and values [3, batch, heads, length, head_dim] to [1, ...] of the same.
rk_tensor *rk_attend(rk_context *ctx, rk_tensor *packed, bool causal);

// The scaled products [..., length, length] of queries and keys [..., length, head_dim]. If
// `causal`, they are minus infinity where the key lies after the query.
rk_tensor *rk_attention_scores(rk_context *ctx, rk_tensor *queries, rk_tensor *keys, bool causal);
