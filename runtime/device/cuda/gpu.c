#include "runtime/device/cuda/gpu.h"

#include "runtime/device/cuda/allocator.h"
#include "runtime/device/cuda/launches.h"

enum { OLDEST_CAPABILITY = 75 }; // that the build has code for

bool rk_cuda_succeeded(rk_cuda *cuda, cudaError_t code, const char *function) {
    if (code != cudaSuccess)
        rk_error_set(&cuda->error, RK_SYSTEM, "%s failed: %s (%s)%s", function,
                     cudaGetErrorString(code), cudaGetErrorName(code),
                     code == cudaErrorDevicesUnavailable
                         ? "; a GPU in exclusive mode serves one process, so ranks cannot share it"
                         : "");
    return code == cudaSuccess;
}

bool rk_cublas_succeeded(rk_cuda *cuda, cublasStatus_t code, const char *function) {
    if (code != CUBLAS_STATUS_SUCCESS)
        rk_error_set(&cuda->error, RK_SYSTEM, "%s failed: %s", function,
                     cublasGetStatusString(code));
    return code == CUBLAS_STATUS_SUCCESS;
}

bool rk_gpu_select(rk_gpu *gpu) {
    return RK_CUDA(gpu->cuda, cudaSetDevice, gpu->ordinal);
}

static bool is_new_enough(rk_gpu *gpu) {
    struct cudaDeviceProp card;
    if (!RK_CUDA(gpu->cuda, cudaGetDeviceProperties, &card, gpu->ordinal))
        return false;
    if (10 * card.major + card.minor < OLDEST_CAPABILITY)
        rk_error_set(&gpu->cuda->error, RK_SYSTEM,
                     "GPU %d (%s) has compute capability %d.%d, and Rankle needs %d.%d",
                     gpu->ordinal, card.name, card.major, card.minor, OLDEST_CAPABILITY / 10,
                     OLDEST_CAPABILITY % 10);
    return rk_cuda_is_sound(gpu->cuda);
}

static bool start(rk_gpu *gpu) {
    rk_cuda *cuda = gpu->cuda;
    bool started =
        is_new_enough(gpu) && rk_gpu_select(gpu) &&
        RK_CUDA(cuda, cudaStreamCreateWithFlags, &gpu->stream, cudaStreamNonBlocking) &&
        RK_CUDA(cuda, cudaEventCreateWithFlags, &gpu->mark, cudaEventDisableTiming) &&
        RK_CUDA(cuda, cudaMalloc, (void **)&gpu->partial_results,
                RK_PARTIAL_RESULTS * sizeof(double)) &&
        RK_CUDA(cuda, cudaMallocHost, (void **)&gpu->staging,
                (size_t)RK_STAGING_SLABS * RK_SLAB_BYTES) &&
        RK_CUBLAS(cuda, cublasCreate, &gpu->blas) &&
        RK_CUBLAS(cuda, cublasSetStream, gpu->blas, gpu->stream) &&
        // Never TF32, and no partial sums in half precision.
        RK_CUBLAS(cuda, cublasSetMathMode, gpu->blas,
                  CUBLAS_PEDANTIC_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    for (int i = 0; started && i < RK_STAGING_SLABS; i++)
        started =
            RK_CUDA(cuda, cudaEventCreateWithFlags, &gpu->slab_read[i], cudaEventDisableTiming);
    return started;
}

// Where going round the list would bring a rank's first device back to a GPU that is already
// another rank's first, it moves on by one. So as many neighbouring ranks as there are GPUs all
// communicate from different ones, as NCCL requires of one host's ranks.
static int first_gpu_of(const rk_cuda *cuda, int local_rank) {
    int rank = local_rank % cuda->gpu_count;
    int returns = 0;
    for (int earlier = 1; earlier <= rank; earlier++)
        returns += earlier * cuda->devices % cuda->gpu_count == 0;
    return rank * cuda->devices + returns;
}

rk_gpu *rk_gpu_for(rk_cuda *cuda, int rank, int device) {
    int local_rank = cuda->local_rank == RK_EVERY_RANK ? rank : cuda->local_rank;
    rk_gpu *gpu = &cuda->gpus[(first_gpu_of(cuda, local_rank) + device) % cuda->gpu_count];
    return rk_cuda_is_sound(cuda) && (gpu->stream || start(gpu)) ? gpu : NULL;
}

// After a failure CUDA is left alone, since any call may block. The process's end frees it all.
void rk_gpu_close(rk_gpu *gpu) {
    rk_cuda *cuda = gpu->cuda;
    bool sound = gpu->stream && rk_gpu_finish(gpu);
    rk_gpu_empty_cache(gpu);
    for (int i = 0; sound && i < RK_STAGING_SLABS; i++)
        sound = RK_CUDA(cuda, cudaEventDestroy, gpu->slab_read[i]);
    (void)(sound && RK_CUBLAS(cuda, cublasDestroy, gpu->blas) &&
           RK_CUDA(cuda, cudaFreeHost, gpu->staging) &&
           RK_CUDA(cuda, cudaFree, gpu->partial_results) &&
           RK_CUDA(cuda, cudaEventDestroy, gpu->mark) &&
           RK_CUDA(cuda, cudaStreamDestroy, gpu->stream));
}

static bool leave_mark(rk_gpu *gpu) {
    return rk_gpu_select(gpu) && RK_CUDA(gpu->cuda, cudaEventRecord, gpu->mark, gpu->stream);
}

bool rk_gpu_follow(rk_gpu *later, rk_gpu *earlier) {
    return leave_mark(earlier) && rk_gpu_select(later) &&
           RK_CUDA(later->cuda, cudaStreamWaitEvent, later->stream, earlier->mark, 0);
}

bool rk_await_event(rk_cuda *cuda, cudaEvent_t event) {
    if (!cuda->while_waiting)
        return RK_CUDA(cuda, cudaEventSynchronize, event);
    cudaError_t state = cudaSuccess;
    while (rk_cuda_is_sound(cuda) && (state = cudaEventQuery(event)) == cudaErrorNotReady)
        cuda->while_waiting(cuda->user, false);
    cuda->while_waiting(cuda->user, true);
    return rk_cuda_is_sound(cuda) && rk_cuda_succeeded(cuda, state, "cudaEventQuery");
}

bool rk_gpu_finish(rk_gpu *gpu) {
    return leave_mark(gpu) && rk_await_event(gpu->cuda, gpu->mark);
}
