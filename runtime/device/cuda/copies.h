// Copies to, from and between GPUs, in the order of their streams. Each says whether all is well.
#pragma once

#include "runtime/device/cuda/gpu.h"

// Waits only once it is all the staging ahead of the GPU.
bool rk_gpu_upload(rk_gpu *gpu, void *to, const void *host, size_t bytes);

// Waits.
bool rk_gpu_download(rk_gpu *gpu, void *host, const void *from, size_t bytes);

// The two must not overlap.
bool rk_gpu_copy(rk_gpu *to_gpu, void *to, rk_gpu *from_gpu, const void *from, size_t bytes);

bool rk_gpu_clear(rk_gpu *gpu, void *to, size_t bytes);
