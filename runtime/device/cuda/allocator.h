// A GPU's memory, through a cache: cudaMalloc is slow, and cudaFree waits for the whole GPU.
//
// A block that is given back may be handed out at once, because its next user queues on the same
// stream. So any other stream that used it must be ordered before that one by then.
#pragma once

#include "runtime/device/cuda/gpu.h"

// NULL if there is no room even without the cache, or after a failure.
void *rk_gpu_allocate(rk_gpu *gpu, size_t bytes);
void rk_gpu_release(rk_gpu *gpu, void *block, size_t bytes);

void rk_gpu_empty_cache(rk_gpu *gpu);
