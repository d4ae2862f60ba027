// What kernels compiled for the host and the stand-in's library know of each other.
#pragma once

#include "cuda_runtime_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct uint3 {
    unsigned x, y, z;
} uint3;

// Those of the thread that is running.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

typedef struct {
    uint3 grid, block;
    cudaStream_t stream;
    int extras;                       // whether it has attributes or dynamic shared memory
    void (*thread)(const void *call); // runs one thread
    const void *call;                 // the kernel and its argument, which the launch copies
    size_t call_bytes;
    const void *shared_anchor; // lies among the kernel's __shared__ arrays; NULL if unknown
} rk_stand_in_kernel;

cudaError_t rk_stand_in_launch(const rk_stand_in_kernel *kernel);

// The source line tells one barrier from another.
void rk_stand_in_barrier(int line);

#ifdef __cplusplus
}
#endif
