#include "runtime/tests/stand-in/sample_kernels.h"

#include <cuda_runtime.h>

namespace {

constexpr unsigned MAX_THREADS = 1024;

__device__ unsigned position() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__global__ void write_index(rk_sample_argument a) {
    a.to[position()] = static_cast<float>(position());
}

__global__ void write_arrival(rk_sample_argument a) {
    a.to[position()] = a.to[-1]++;
}

template <bool synchronised>
__global__ void __launch_bounds__(MAX_THREADS) sum(rk_sample_argument a) {
    __shared__ float partial[MAX_THREADS];
    partial[threadIdx.x] = static_cast<float>(position());
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        if (threadIdx.x < half)
            partial[threadIdx.x] += partial[threadIdx.x + half];
        if (synchronised)
            __syncthreads();
    }
    if (threadIdx.x == 0)
        a.to[blockIdx.x] = partial[0];
}

template <typename T> __global__ void read_stale_shared(rk_sample_argument a) {
    __shared__ T kept[1];
    a.to[blockIdx.x] = kept[0];
    __syncthreads();
    kept[0] = 1;
}

__global__ void one_leaves(rk_sample_argument a) {
    if (threadIdx.x != a.odd_one)
        __syncthreads();
}

__global__ void one_waits(rk_sample_argument a) {
    if (threadIdx.x == a.odd_one)
        __syncthreads();
}

__global__ void one_waits_again(rk_sample_argument a) {
    __syncthreads();
    if (threadIdx.x == a.odd_one)
        __syncthreads();
}

__global__ void one_strays(rk_sample_argument a) {
    if (threadIdx.x == a.odd_one)
        __syncthreads();
    if (threadIdx.x != a.odd_one)
        __syncthreads();
}

} // namespace

cudaError_t rk_sample_launch(rk_sample_kernel kernel, unsigned blocks, unsigned threads,
                             cudaStream_t stream, rk_sample_argument argument) {
    static void (*const kernels[])(rk_sample_argument) = {
        write_index, write_arrival, sum<true>,       sum<false>, read_stale_shared<float>,
        one_leaves,  one_waits,     one_waits_again, one_strays};
    cudaLaunchConfig_t config = {};
    config.gridDim = blocks;
    config.blockDim = threads;
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernels[kernel], argument);
}
