// What the kernels share: reaching an element of any dtype, and covering elements with threads.
#pragma once

#include <cuda_runtime.h>

#include "runtime/device/cuda/launches.h"

enum { WARP = 32, BLOCK = 256, MOST_BLOCKS = 4096 };

// Of element `index` in the walk's order.
static inline __device__ int64_t offset_in(const rk_walk &walk, int64_t index) {
    int64_t offset = 0;
    for (int axis = 0; axis < RK_MAX_AXES; axis++) {
        if (axis + 1 >= walk.axes)
            return offset + index * walk.stride[axis];
        int64_t outer = index / walk.extent[axis];
        offset += (index - outer * walk.extent[axis]) * walk.stride[axis];
        index = outer;
    }
    return offset;
}

static inline __device__ double load(const void *data, rk_dtype dtype, int64_t offset) {
    switch (dtype) {
    case RK_F32:
        return static_cast<const float *>(data)[offset];
    case RK_F64:
        return static_cast<const double *>(data)[offset];
    case RK_BF16:
        return rk_half_value(RK_BF16_FRACTION, static_cast<const uint16_t *>(data)[offset]);
    case RK_F16:
        return rk_half_value(RK_F16_FRACTION, static_cast<const uint16_t *>(data)[offset]);
    case RK_I32:
        return static_cast<const int32_t *>(data)[offset];
    default:
        return static_cast<double>(static_cast<const int64_t *>(data)[offset]);
    }
}

static inline __device__ void store(void *data, rk_dtype dtype, int64_t offset, double value) {
    switch (dtype) {
    case RK_F32:
        static_cast<float *>(data)[offset] = static_cast<float>(value);
        break;
    case RK_F64:
        static_cast<double *>(data)[offset] = value;
        break;
    case RK_BF16:
        static_cast<uint16_t *>(data)[offset] = rk_round_to_half(RK_BF16_FRACTION, value);
        break;
    case RK_F16:
        static_cast<uint16_t *>(data)[offset] = rk_round_to_half(RK_F16_FRACTION, value);
        break;
    case RK_I32:
        static_cast<int32_t *>(data)[offset] = rk_round_to_i32(value);
        break;
    default:
        static_cast<int64_t *>(data)[offset] = rk_round_to_i64(value);
    }
}

static inline __device__ double load(const rk_walk &walk, int64_t index) {
    return load(walk.data, walk.dtype, offset_in(walk, index));
}

static inline __device__ void store(const rk_walk &walk, int64_t index, double value) {
    store(walk.data, walk.dtype, offset_in(walk, index), value);
}

// Neighbouring threads take neighbouring items, and the grid moves on until none is left.
#define FOR_EACH_ITEM(item, count)                                                                 \
    for (int64_t item = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; item < (count);            \
         item += int64_t{gridDim.x} * blockDim.x)

static inline int64_t at_most(int64_t value, int64_t limit) {
    return value < limit ? value : limit;
}

static inline int64_t groups_of(int64_t size, int64_t items) {
    return (items + size - 1) / size;
}

template <typename Call>
static cudaError_t launch(void (*kernel)(Call), const Call &call, int64_t blocks, int64_t threads,
                          cudaStream_t stream) {
    cudaLaunchConfig_t grid = {};
    grid.gridDim = dim3(static_cast<unsigned>(blocks));
    grid.blockDim = dim3(static_cast<unsigned>(threads));
    grid.stream = stream;
    return cudaLaunchKernelEx(&grid, kernel, call);
}

// For a kernel that uses FOR_EACH_ITEM.
template <typename Call>
static cudaError_t launch_over(int64_t items, void (*kernel)(Call), const Call &call,
                               cudaStream_t stream) {
    return launch(kernel, call, at_most(groups_of(BLOCK, items), MOST_BLOCKS),
                  at_most(groups_of(WARP, items) * WARP, BLOCK), stream);
}
