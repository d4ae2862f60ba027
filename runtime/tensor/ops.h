// Differentiable operations. Operands share a device and a dtype. A negative axis counts from
// the end.
#pragma once

#include "runtime/tensor/tensor.h"

// Arithmetic, on floating-point tensors, with broadcasting

rk_tensor *rk_add(rk_context *ctx, rk_tensor *a, rk_tensor *b);
rk_tensor *rk_sub(rk_context *ctx, rk_tensor *a, rk_tensor *b);
rk_tensor *rk_mul(rk_context *ctx, rk_tensor *a, rk_tensor *b);
rk_tensor *rk_mul_add(rk_context *ctx, rk_tensor *a, rk_tensor *b, rk_tensor *c); // a b + c
rk_tensor *rk_scale(rk_context *ctx, rk_tensor *x, double factor);
rk_tensor *rk_rsqrt(rk_context *ctx, rk_tensor *x, double epsilon); // 1 / sqrt(x + epsilon)
rk_tensor *rk_relu(rk_context *ctx, rk_tensor *x);
rk_tensor *rk_tanh(rk_context *ctx, rk_tensor *x);
rk_tensor *rk_gelu(rk_context *ctx, rk_tensor *x); // the exact one

// x in another floating-point dtype, or x itself if it has that one. The gradient is cast back.
rk_tensor *rk_cast(rk_context *ctx, rk_tensor *x, rk_dtype dtype);
// x in float32 if it is in half precision, and otherwise x itself.
rk_tensor *rk_upcast(rk_context *ctx, rk_tensor *x);

// Reductions, to a shape that broadcasts back to x's: [N, C, L] to [C, 1] reduces over N and L.

rk_tensor *rk_sum_to(rk_context *ctx, rk_tensor *x, rk_shape shape);
rk_tensor *rk_mean_to(rk_context *ctx, rk_tensor *x, rk_shape shape); // 0 over no elements

typedef struct {
    rk_tensor *mean, *variance; // without history; the variance is the biased one
} rk_moments;

// (x - mean) / sqrt(variance + epsilon), by moments of that shape, which it also gives.
rk_tensor *rk_standardize(rk_context *ctx, rk_tensor *x, rk_shape shape, double epsilon,
                          rk_moments *moments);

// Over the last axis. Like the mean, these work on half precision in float32, and round once.
rk_tensor *rk_softmax(rk_context *ctx, rk_tensor *x);
rk_tensor *rk_log_softmax(rk_context *ctx, rk_tensor *x);

// Products of matrices with the same leading axes: a [..., m, k] times b [..., k, n], or times the
// transpose of b [..., n, k].

rk_tensor *rk_matmul(rk_context *ctx, rk_tensor *a, rk_tensor *b);
rk_tensor *rk_matmul_transposed(rk_context *ctx, rk_tensor *a, rk_tensor *b);

// x [..., k] times the transpose of weight [n, k], plus bias [n] unless that is NULL.
rk_tensor *rk_project(rk_context *ctx, rk_tensor *x, rk_tensor *weight, rk_tensor *bias);

// Layout, for any dtype. A reshape, and a slice of axis 0, share x's memory.

rk_tensor *rk_reshape(rk_context *ctx, rk_tensor *x, rk_shape shape);
rk_tensor *rk_permute(rk_context *ctx, rk_tensor *x, const int *order); // axis i is x's order[i]
rk_tensor *rk_slice(rk_context *ctx, rk_tensor *x, int axis, int64_t first, int64_t length);
rk_tensor *rk_concat(rk_context *ctx, rk_tensor *const *parts, int count, int axis);

// A reshape to `leading` and one more axis, whose extent follows from the count: PyTorch's -1.
rk_tensor *rk_reshape_rest(rk_context *ctx, rk_tensor *x, rk_shape leading);

// x on another device, or x itself if it is there. The gradient travels back.
rk_tensor *rk_to(rk_context *ctx, rk_tensor *x, rk_device *device);

// The same, written over `storage`, whose memory the result shares.
rk_tensor *rk_transfer_into(rk_context *ctx, rk_tensor *x, rk_tensor *storage);

// Indexing. Indices are i64, and one out of range is an error.

// table [count, dim] and indices [...] give [..., dim].
rk_tensor *rk_take_rows(rk_context *ctx, rk_tensor *table, rk_tensor *indices);

// x [..., classes] and indices [...] give [...], with 0 for RK_IGNORED_INDEX.
rk_tensor *rk_pick(rk_context *ctx, rk_tensor *x, rk_tensor *indices);

// images [N, C, H, W] give a column for each place of the window: [C * kernel area, N, H', W'].
rk_tensor *rk_unfold(rk_context *ctx, rk_tensor *images, rk_window window);

// The same images, filters [out, C, kernel height, kernel width] and a bias [out], which may be
// NULL, give [N, out, H', W'].
rk_tensor *rk_convolve(rk_context *ctx, rk_tensor *images, rk_tensor *filters, rk_tensor *bias,
                       rk_window window);
