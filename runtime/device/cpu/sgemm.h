// Float32 matrix products for processors with AVX2 and FMA. Unlike a call of BLAS, one costs next
// to nothing to start, and it neither clears its result first nor always copies both operands.
#pragma once

#include "runtime/device/device.h"

// Does what the `matmul` kernel must, for k above 0. Call it only if rk_cpu_has_own_products.
rk_status rk_sgemm(rk_device *device, float *out, const float *a, const float *b,
                   const rk_product *product);
