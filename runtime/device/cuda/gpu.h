// One GPU as a process holds it. All the devices that share it queue their work on one stream.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include "runtime/base/array.h"
#include "runtime/device/cuda/plugin.h"

enum { RK_SIZE_CLASSES = 256, RK_STAGING_SLABS = 4, RK_SLAB_BYTES = 4 << 20 };

typedef struct {
    rk_cuda *cuda;
    int ordinal;
    cudaStream_t stream; // NULL until the GPU has been started
    cudaEvent_t mark;    // recorded and used at once, so one is enough
    cublasHandle_t blas;
    double *partial_results; // [RK_PARTIAL_RESULTS], for reductions

    RK_ARRAY(void *) cached[RK_SIZE_CLASSES];
    size_t cached_bytes;

    // Pinned memory for copies to and from the host: slabs, which are filled in turn.
    char *staging;
    cudaEvent_t slab_read[RK_STAGING_SLABS];
    int slab;
    size_t slab_used;
} rk_gpu;

struct rk_cuda {
    rk_gpu gpus[RK_MAX_GPUS];
    int gpu_count;
    int local_rank, devices;
    bool has_no_cache; // each block has its exact size and one use, for compute-sanitizer's sake
    rk_error error;    // the first failure; CUDA's are mostly for good, so none is recovered from

    // Optional. Runs while the host waits for a GPU, whose work may be waiting for other ranks. It
    // ends the wait by setting `error`, and runs once more when the wait is over.
    void (*while_waiting)(void *user, bool is_over);
    void *user;
};

// Makes the call unless an earlier one has failed, and says whether all is well.
#define RK_CUDA(cuda, function, ...)                                                               \
    (rk_cuda_is_sound(cuda) && rk_cuda_succeeded(cuda, function(__VA_ARGS__), #function))
#define RK_CUBLAS(cuda, function, ...)                                                             \
    (rk_cuda_is_sound(cuda) && rk_cublas_succeeded(cuda, function(__VA_ARGS__), #function))
bool rk_cuda_succeeded(rk_cuda *cuda, cudaError_t code, const char *function);
bool rk_cublas_succeeded(rk_cuda *cuda, cublasStatus_t code, const char *function);

static inline bool rk_cuda_is_sound(const rk_cuda *cuda) {
    return cuda->error.status == RK_OK;
}

// The GPU of a device of the job at hand, started. NULL after a failure.
rk_gpu *rk_gpu_for(rk_cuda *cuda, int rank, int device);
void rk_gpu_close(rk_gpu *gpu);

// These say whether all is well.

// Makes it the current GPU. Ranks take turns on one thread, so no call may assume that it still is.
bool rk_gpu_select(rk_gpu *gpu);

// What `later` queues from here on starts after what `earlier` has queued so far.
bool rk_gpu_follow(rk_gpu *later, rk_gpu *earlier);

// The host waits: for an event, or for all that the GPU has queued.
bool rk_await_event(rk_cuda *cuda, cudaEvent_t event);
bool rk_gpu_finish(rk_gpu *gpu);
