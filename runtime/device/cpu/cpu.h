// The `cpu` device: as many virtual devices as are asked for, all in host memory.
#pragma once

#include "runtime/base/random.h"
#include "runtime/device/device.h"

rk_driver rk_cpu_driver(void);

typedef struct {
    rk_rng rng;
    bool mirrored;     // the same draws, each in the other direction
    bool sums_naively; // float32 sums and products add one term at a time: the noisiest order
} rk_rounding_noise;

// The CPU device, with every floating-point result moved by one rounding unit, up or down at
// random. How far a computation drifts on it measures its rounding noise. Borrows `noise`.
rk_driver rk_noisy_cpu_driver(rk_rounding_noise *noise);

// The BLAS library's own account of its version and kernels. This loads it.
const char *rk_cpu_blas_version(void);

// Whether float32 products use the runtime's own kernel on this processor, and not that library.
bool rk_cpu_has_own_products(void);
