// Checked calls of the device's kernels. Nothing here records history: these are what operations,
// their gradients and optimizers are written with. ops.h has the differentiable ones.
#pragma once

#include "runtime/base/random.h"
#include "runtime/tensor/tensor.h"

// The inputs of a formula (formulas.h). Tensors broadcast, and may differ in dtype.
typedef struct {
    const rk_tensor *a, *b, *c;
    double p, q;
} rk_operands;

// A new tensor, of a's dtype; or the same into `out`, which may be one of the operands.
rk_tensor *rk_map(rk_context *ctx, rk_formula formula, rk_operands operands);
rk_status rk_map_into(rk_context *ctx, rk_tensor *out, rk_formula formula, rk_operands operands);

rk_status rk_fill(rk_context *ctx, rk_tensor *x, double value);
rk_status rk_scale_in_place(rk_context *ctx, rk_tensor *x, double factor);
rk_status rk_add_in_place(rk_context *ctx, rk_tensor *x, const rk_tensor *addend);

rk_tensor *rk_full(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape,
                   double value);
rk_tensor *rk_zeros_like(rk_context *ctx, const rk_tensor *x);

// Uniform in [low, high), from the generator's next draws. Integer dtypes round toward zero.
// Half precision has float32's values, rounded, and so may reach `high`.
rk_tensor *rk_uniform(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape,
                      rk_rng *rng, double low, double high);

// Bit for bit, between any two devices. The dtypes and element counts must agree.
rk_status rk_copy_into(rk_context *ctx, rk_tensor *out, const rk_tensor *x);
rk_tensor *rk_copy_to(rk_context *ctx, const rk_tensor *x, rk_device *device);

// x, broadcast to `shape` and converted to `dtype`.
rk_tensor *rk_expand(rk_context *ctx, const rk_tensor *x, rk_dtype dtype, rk_shape shape);

// Undoes a broadcast: reduces x over the axes that the result lacks or has with extent 1.
rk_tensor *rk_reduce_to(rk_context *ctx, rk_reduction how, const rk_tensor *x, rk_shape shape);
rk_status rk_reduce_into(rk_context *ctx, rk_tensor *out, rk_reduction how, const rk_tensor *x);
