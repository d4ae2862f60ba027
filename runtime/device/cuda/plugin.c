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
    cuda->has_no_cache = getenv("RANKLE_NO_GPU_CACHE") != NULL;
    for (int i = 0; i < gpus->count; i++) {
        cuda->gpus[i].cuda = cuda;
        cuda->gpus[i].ordinal = gpus->ordinals[i];
    }
    return cuda;
}

static rk_status outcome_of(const rk_cuda *cuda, rk_error *error) {
    if (!rk_cuda_is_sound(cuda))
        *error = cuda->error;
    return cuda->error.status;
}

static rk_status start(rk_cuda *cuda, int devices, rk_error *error) {
    cuda->devices = devices;
    for (int rank = 0; rank < cuda->gpu_count; rank++)
        for (int device = 0; device < cuda->devices; device++)
            rk_gpu_for(cuda, rank, device);
    return outcome_of(cuda, error);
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
    return outcome_of(cuda, error);
}

const rk_cuda_plugin rk_cuda_entry = {
    .query_devices = rk_query_devices,
    .open = open_cuda,
    .start = start,
    .driver = driver,
    .settle = settle,
    .close = close_cuda,
};
