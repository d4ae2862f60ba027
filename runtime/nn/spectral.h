// Spectral normalisation: a linear layer whose weight is divided by its largest singular value.
//
// Each call estimates that value by one power iteration from the buffer "weight_u". In training it
// writes the new vector back, so the estimate improves from call to call.
#pragma once

#include "runtime/nn/module.h"

// [..., in] to [..., out], with the tensors of rk_linear and the buffer.
rk_module *rk_spectral_linear(rk_context *ctx, int64_t in, int64_t out);

// The two halves of its forward

typedef struct {
    rk_tensor *u, *v; // [out] and [in], of length 1 and without history
} rk_singular_vectors;

// New tensors: the buffer stays as it was.
rk_singular_vectors rk_power_iteration(rk_context *ctx, const rk_module *layer);

// The gradient flows through the weight in the estimate too, but not through the vectors.
rk_tensor *rk_apply_spectral(rk_context *ctx, const rk_module *layer, rk_singular_vectors vectors,
                             rk_tensor *x);
