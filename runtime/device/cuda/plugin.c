#include <stdlib.h>

#include "runtime/device/cuda/allocator.h"
#include "runtime/device/cuda/device_query.h"
#include "runtime/device/cuda/kernels.h"

// Other processes may share the GPU, so a cache above this does not outlast its job.
enum { LASTING_CACHE_BYTES = 64 << 20 };

// What a thread gets by default, and so what CUDA's libraries are made for.
enum { THREAD_STACK_BYTES = 8 << 20 };

static void close_cuda(rk_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++)
        rk_gpu_close(&cuda->gpus[i]);
    free(cuda);
}

static rk_cuda *open_cuda(const rk_gpu_list *gpus, int local_rank, rk_error *error) {
    rk_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        rk_error_no_memory(error);
        return NULL;
    }
    cuda->gpu_count = gpus->count;
    cuda->local_rank = local_rank;
    cuda->devices = 1;
    for (int i = 0; i < gpus->count; i++) {
        cuda->gpus[i].cuda = cuda;
        cuda->gpus[i].ordinal = gpus->ordinals[i];
    }
    for (int rank = 0; rank < gpus->count; rank++)
        rk_gpu_for(cuda, rank, 0);
    if (rk_cuda_is_sound(cuda))
        return cuda;
    *error = cuda->error;
    close_cuda(cuda);
    return NULL;
}

static rk_driver driver(rk_cuda *cuda, int devices) {
    cuda->devices = devices ? devices : 1;
    return (rk_driver){.open = rk_cuda_open_device,
                       .close = rk_cuda_close_device,
                       .settings = cuda,
                       .stack_bytes = THREAD_STACK_BYTES};
}

static rk_status settle(rk_cuda *cuda, rk_error *error) {
    for (rk_gpu *gpu = cuda->gpus; gpu < cuda->gpus + cuda->gpu_count; gpu++)
        if (gpu->stream && rk_gpu_finish(gpu) && gpu->cached_bytes > LASTING_CACHE_BYTES)
            rk_gpu_empty_cache(gpu);
    if (!rk_cuda_is_sound(cuda))
        *error = cuda->error;
    return cuda->error.status;
}

const rk_cuda_plugin rk_cuda_entry = {
    .query_devices = rk_query_devices,
    .open = open_cuda,
    .driver = driver,
    .settle = settle,
    .close = close_cuda,
};
