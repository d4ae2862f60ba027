// Losses, as a sum and a count. Whoever knows the whole batch divides the one by the other, so
// the mean is exact however the batch is cut.
#pragma once

#include "runtime/tensor/traced.h"

typedef enum {
    RK_MSE,           // targets shaped like the output
    RK_CROSS_ENTROPY, // classes on the output's last axis; i64 targets, or RK_IGNORED_INDEX
} rk_loss;

// A differentiable scalar. Half precision, in the output or the targets, is taken to float32 first.
rk_tensor *rk_loss_sum(rk_context *ctx, rk_loss loss, rk_tensor *output, rk_tensor *targets);

// The same, but cross entropy spreads this share of each target evenly over all classes.
rk_tensor *rk_smoothed_loss_sum(rk_context *ctx, rk_loss loss, double smoothing, rk_tensor *output,
                                rk_tensor *targets);

// 0 for each index that is RK_IGNORED_INDEX, and 1 for the others.
rk_tensor *rk_counted_mask(rk_context *ctx, const rk_tensor *indices, rk_dtype dtype);

// How many targets count: an i64 scalar, on their device.
rk_tensor *rk_loss_count(rk_context *ctx, rk_loss loss, const rk_tensor *targets);
