// Images to patches, and back. Each thread gathers one element of the result, so none needs an
// atomic.
#include "runtime/device/cuda/elements.cuh"

// Takes the innermost coordinate off a row-major index.
static __device__ int64_t peel(int64_t *index, int64_t extent) {
    int64_t coordinate = *index % extent;
    *index /= extent;
    return coordinate;
}

static __host__ __device__ int64_t patch_count(const rk_im2col_launch &call) {
    return call.batch * call.down * call.across;
}

static __host__ __device__ int64_t patch_elements(const rk_im2col_launch &call) {
    return call.channels * call.window.kernel[0] * call.window.kernel[1] * patch_count(call);
}

static __host__ __device__ int64_t image_elements(const rk_im2col_launch &call) {
    return call.batch * call.channels * call.height * call.width;
}

static __global__ void unfold(rk_im2col_launch call) {
    const rk_window &window = call.window;
    FOR_EACH_ITEM(at, patch_elements(call)) {
        int64_t rest = at;
        int64_t x = peel(&rest, call.across) * window.stride[1] - window.padding[1];
        int64_t y = peel(&rest, call.down) * window.stride[0] - window.padding[0];
        int64_t image = peel(&rest, call.batch);
        x += peel(&rest, window.kernel[1]);
        y += peel(&rest, window.kernel[0]);
        int64_t plane = image * call.channels + rest;
        bool inside = y >= 0 && y < call.height && x >= 0 && x < call.width;
        store(call.patches, call.dtype, at,
              inside ? load(call.images, call.dtype, (plane * call.height + y) * call.width + x)
                     : 0);
    }
}

// The first place of the window along one side that covers a padded coordinate, or lies beyond it.
static __device__ int64_t first_cover(const rk_window &window, int side, int64_t padded) {
    return padded < window.kernel[side] ? 0
                                        : (padded - window.kernel[side]) / window.stride[side] + 1;
}

static __global__ void fold(rk_im2col_launch call) {
    const rk_window &window = call.window;
    FOR_EACH_ITEM(at, image_elements(call)) {
        int64_t image = at;
        int64_t x = peel(&image, call.width) + window.padding[1];
        int64_t y = peel(&image, call.height) + window.padding[0];
        int64_t channel = peel(&image, call.channels);
        double total = 0;
        for (int64_t row = first_cover(window, 0, y);
             row < call.down && row * window.stride[0] <= y; row++)
            for (int64_t column = first_cover(window, 1, x);
                 column < call.across && column * window.stride[1] <= x; column++) {
                int64_t patch = (image * call.down + row) * call.across + column;
                int64_t line = channel * window.kernel[0] + y - row * window.stride[0];
                int64_t within = line * window.kernel[1] + x - column * window.stride[1];
                total += load(call.patches, call.dtype, within * patch_count(call) + patch);
            }
        store(call.images, call.dtype, at, total);
    }
}

cudaError_t rk_launch_unfold(const rk_im2col_launch *call, cudaStream_t stream) {
    return launch_over(patch_elements(*call), unfold, *call, stream);
}

cudaError_t rk_launch_fold(const rk_im2col_launch *call, cudaStream_t stream) {
    return launch_over(image_elements(*call), fold, *call, stream);
}
