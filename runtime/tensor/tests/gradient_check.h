// Holds autograd against finite differences.
#pragma once

#include "runtime/tensor/traced.h"

typedef rk_tensor *(*rk_test_function)(rk_context *ctx, void *user);

// Fails the context with RK_ASSERTION unless backward gives each leaf the gradient that central
// differences do. `function` reads the leaves, which are f64, and may return any shape.
bool rk_test_gradients(rk_context *ctx, rk_test_function function, void *user,
                       rk_tensor *const *leaves, int count);

// An f64 tensor that needs a gradient, uniform in [-1, 1), on the rank's first device.
rk_tensor *rk_test_leaf(rk_context *ctx, rk_shape shape, uint64_t seed);
