// Sums and products of float32 that add one term at a time, and round after each: the noisiest
// order that a correct kernel might take.
#pragma once

#include "runtime/device/device.h"

// As the kernels `reduce`, for RK_SUM, and `matmul`.
void rk_naive_sum(const rk_view *out, const rk_view *in);
rk_status rk_naive_matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                          const rk_product *product);
