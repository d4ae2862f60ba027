// Float32 matrix products for processors with AVX2 and FMA. Unlike a call of BLAS, one costs next
// to nothing to start, and it neither clears its result first nor always copies both operands.
#pragma once

#include "runtime/device/device.h"

bool rk_can_multiply_in_tiles(void);

// Does what the `matmul` kernel must, for k above 0.
rk_status rk_multiply_in_tiles(rk_device *device, float *out, const float *a, const float *b,
                               const rk_product *product);
