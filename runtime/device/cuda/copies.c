// The host's side always goes through pinned staging. With pageable memory CUDA may wait for the
// stream inside the call, where nothing could end the wait.
#include "runtime/device/cuda/copies.h"

#include <string.h>

enum { ALIGNMENT = 64 };

// Room for a copy that is queued next. NULL after a failure.
static char *stage(rk_gpu *gpu, size_t bytes) {
    if (!rk_gpu_select(gpu))
        return NULL;
    if (bytes > RK_SLAB_BYTES - gpu->slab_used) {
        int next = (gpu->slab + 1) % RK_STAGING_SLABS;
        if (!RK_CUDA(gpu->cuda, cudaEventRecord, gpu->slab_read[gpu->slab], gpu->stream) ||
            !rk_await_event(gpu->cuda, gpu->slab_read[next]))
            return NULL;
        gpu->slab = next;
        gpu->slab_used = 0;
    }
    char *room = gpu->staging + (size_t)gpu->slab * RK_SLAB_BYTES + gpu->slab_used;
    gpu->slab_used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return room;
}

static size_t piece_of(size_t remaining) {
    return remaining < RK_SLAB_BYTES ? remaining : RK_SLAB_BYTES;
}

bool rk_gpu_upload(rk_gpu *gpu, void *to, const void *host, size_t bytes) {
    for (size_t done = 0; done < bytes; done += RK_SLAB_BYTES) {
        size_t size = piece_of(bytes - done);
        char *staged = stage(gpu, size);
        if (!staged)
            return false;
        memcpy(staged, (const char *)host + done, size);
        if (!RK_CUDA(gpu->cuda, cudaMemcpyAsync, (char *)to + done, staged, size,
                     cudaMemcpyHostToDevice, gpu->stream))
            return false;
    }
    return true;
}

bool rk_gpu_download(rk_gpu *gpu, void *host, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += RK_SLAB_BYTES) {
        size_t size = piece_of(bytes - done);
        char *staged = stage(gpu, size);
        if (!staged ||
            !RK_CUDA(gpu->cuda, cudaMemcpyAsync, staged, (const char *)from + done, size,
                     cudaMemcpyDeviceToHost, gpu->stream) ||
            !rk_gpu_finish(gpu))
            return false;
        memcpy((char *)host + done, staged, size);
    }
    return true;
}

// Between two GPUs, the copy waits for what makes the source, and what next uses the source waits
// for the copy.
bool rk_gpu_copy(rk_gpu *to_gpu, void *to, rk_gpu *from_gpu, const void *from, size_t bytes) {
    rk_cuda *cuda = to_gpu->cuda;
    if (to_gpu == from_gpu)
        return rk_gpu_select(to_gpu) && RK_CUDA(cuda, cudaMemcpyAsync, to, from, bytes,
                                                cudaMemcpyDeviceToDevice, to_gpu->stream);
    return rk_gpu_follow(to_gpu, from_gpu) &&
           RK_CUDA(cuda, cudaMemcpyPeerAsync, to, to_gpu->ordinal, from, from_gpu->ordinal, bytes,
                   to_gpu->stream) &&
           rk_gpu_follow(from_gpu, to_gpu);
}

bool rk_gpu_clear(rk_gpu *gpu, void *to, size_t bytes) {
    return rk_gpu_select(gpu) && RK_CUDA(gpu->cuda, cudaMemsetAsync, to, 0, bytes, gpu->stream);
}
