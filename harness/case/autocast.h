// Half precision for a reference, whatever its loop: how the noisy runs come by that rounding.
#pragma once

#include "runtime/nn/module.h"

// From now on, an outermost call of any module in the tree computes in `dtype`, on casts of its
// input and of the parameters below it. Its result, the parameters themselves and their gradients
// stay in float32.
rk_status rk_autocast(rk_context *ctx, rk_module *root, rk_dtype dtype);
