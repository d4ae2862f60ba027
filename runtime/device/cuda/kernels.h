// The device table, on a GPU.
#pragma once

#include "runtime/device/cuda/gpu.h"

// An rk_driver's two functions. The settings are the rk_cuda.
rk_status rk_cuda_open_device(rk_device *device, int rank, void *cuda);
void rk_cuda_close_device(rk_device *device);

rk_gpu *rk_gpu_of(const rk_device *device);

// In the GPU's address space; NULL if the view's memory is empty.
void *rk_gpu_address(const rk_view *view);
