#include "runtime/device/cuda/allocator.h"

#include <stdlib.h>

enum { SMALLEST_BLOCK = 512, CLASSES_A_DOUBLING = 4 };

typedef struct {
    int index;
    size_t bytes;
} size_class;

// Above the smallest, a block is at most a quarter larger than what was asked for.
static size_class class_of(size_t bytes) {
    size_class found = {0, SMALLEST_BLOCK};
    for (size_t step = SMALLEST_BLOCK / CLASSES_A_DOUBLING; found.bytes < bytes;) {
        found.bytes += step;
        if (++found.index % CLASSES_A_DOUBLING == 0)
            step *= 2;
    }
    return found;
}

// Running out is the one failure that CUDA recovers from, once it has been fetched.
static void *ask_cuda(rk_gpu *gpu, size_t bytes) {
    void *block = NULL;
    if (!rk_gpu_select(gpu))
        return NULL;
    cudaError_t code = cudaMalloc(&block, bytes);
    if (code != cudaErrorMemoryAllocation)
        return rk_cuda_succeeded(gpu->cuda, code, "cudaMalloc") ? block : NULL;
    code = cudaGetLastError();
    if (code != cudaErrorMemoryAllocation)
        rk_cuda_succeeded(gpu->cuda, code, "cudaMalloc");
    return NULL;
}

void *rk_gpu_allocate(rk_gpu *gpu, size_t bytes) {
    if (gpu->cuda->has_no_cache)
        return ask_cuda(gpu, bytes ? bytes : 1);
    size_class size = class_of(bytes);
    if (gpu->cached[size.index].count > 0) {
        gpu->cached_bytes -= size.bytes;
        return gpu->cached[size.index].items[--gpu->cached[size.index].count];
    }
    void *block = ask_cuda(gpu, size.bytes);
    if (block || gpu->cached_bytes == 0)
        return block;
    rk_gpu_empty_cache(gpu);
    return ask_cuda(gpu, size.bytes);
}

// cudaFree would wait too, but where nothing can end the wait.
static void give_back(rk_gpu *gpu, void *const *blocks, int count) {
    bool sound = count > 0 && rk_gpu_finish(gpu);
    for (int i = 0; sound && i < count; i++)
        sound = RK_CUDA(gpu->cuda, cudaFree, blocks[i]);
}

void rk_gpu_release(rk_gpu *gpu, void *block, size_t bytes) {
    size_class size = class_of(bytes);
    if (!gpu->cuda->has_no_cache && RK_PUSH(&gpu->cached[size.index], block))
        gpu->cached_bytes += size.bytes;
    else
        give_back(gpu, &block, 1);
}

void rk_gpu_empty_cache(rk_gpu *gpu) {
    for (int i = 0; i < RK_SIZE_CLASSES; i++) {
        give_back(gpu, gpu->cached[i].items, gpu->cached[i].count);
        free(gpu->cached[i].items);
        gpu->cached[i].items = NULL;
        gpu->cached[i].count = gpu->cached[i].capacity = 0;
    }
    gpu->cached_bytes = 0;
}
