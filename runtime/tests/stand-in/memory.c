// Allocating, freeing, copying and setting memory.
#include <string.h>

#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/event.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

typedef struct {
    rk_work work;
    void *to;
    const void *from; // NULL for a memset
    int to_place, from_place, value;
    size_t bytes;
} transfer;

static cudaError_t allocate(int place, void **address, size_t bytes) {
    if (!address)
        return rk_process_note(cudaErrorInvalidValue);
    void *allocation = bytes ? rk_arena_allocate(place, bytes) : NULL;
    if (bytes && !allocation)
        return rk_process_note(cudaErrorMemoryAllocation);
    rk_tally()->mallocs += bytes > 0;
    *address = allocation;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    return rk_process_status() ? rk_process_status() : allocate(rk_process_gpu(), address, bytes);
}

cudaError_t cudaMallocHost(void **address, size_t bytes) {
    if (rk_process_status())
        return rk_process_status();
    rk_process_gpu(); // pinning, too, takes a context on the current GPU
    return allocate(RK_PINNED, address, bytes);
}

cudaError_t cudaFree(void *address) {
    if (rk_process_status() || !address)
        return rk_process_status();
    int gpu = rk_arena_place(address);
    if (gpu == RK_PINNED || !rk_arena_is_allocation(gpu, address))
        return rk_process_note(cudaErrorInvalidValue);
    rk_tally()->host_waits += !rk_mark_reached(rk_mark_pending_on(gpu));
    while (!rk_mark_reached(rk_mark_pending_on(gpu)))
        if (rk_host_wait(rk_mark_pending_on(gpu)))
            return rk_process_status();
    rk_arena_release(address);
    rk_tally()->frees++;
    return cudaSuccess;
}

// Does not wait for work, since nothing promises that the real one does.
cudaError_t cudaFreeHost(void *address) {
    if (rk_process_status() || !address)
        return rk_process_status();
    if (!rk_arena_is_allocation(RK_PINNED, address))
        return rk_process_note(cudaErrorInvalidValue);
    rk_arena_release(address);
    rk_tally()->frees++;
    return cudaSuccess;
}

static bool run_memset(rk_work *work) {
    const transfer *t = (transfer *)work;
    rk_arena_open(t->to_place);
    memset(t->to, t->value, t->bytes);
    return true;
}

static bool run_copy(rk_work *work) {
    const transfer *t = (transfer *)work;
    rk_arena_open(t->to_place);
    rk_arena_open(t->from_place);
    memcpy(t->to, t->from, t->bytes);
    rk_arena_count_users(t->to, -1);
    rk_arena_count_users(t->from, -1);
    return true;
}

static void push(cudaStream_t stream, transfer what) {
    transfer *t = rk_zeroed(sizeof *t);
    *t = what;
    rk_stream_push(stream, &t->work);
}

static bool is_on_wrong_side(const void *address, int expected_place) {
    int place = rk_arena_place(address);
    return address && (place < RK_MAX_GPUS) != (expected_place < RK_MAX_GPUS);
}

static cudaError_t copy(void *to, int to_place, const void *from, int from_place, size_t bytes,
                        cudaStream_t stream) {
    if (!bytes)
        return cudaSuccess;
    if (is_on_wrong_side(to, to_place) || is_on_wrong_side(from, from_place))
        rk_violation("a copy's pointers do not match its direction");
    if (!rk_arena_holds(to_place, to, bytes) || !rk_arena_holds(from_place, from, bytes))
        return rk_process_note(cudaErrorInvalidValue);
    if (rk_ranges_overlap(to, bytes, from, bytes))
        rk_violation("a copy's source and destination overlap");
    rk_arena_count_users(to, 1);
    rk_arena_count_users(from, 1);
    push(stream, (transfer){.work.run = run_copy,
                            .to = to,
                            .from = from,
                            .to_place = to_place,
                            .from_place = from_place,
                            .bytes = bytes});
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    cudaError_t error = rk_stream_check_current(stream);
    if (error)
        return error;
    if (kind < cudaMemcpyHostToDevice || kind > cudaMemcpyDeviceToDevice)
        return rk_process_note(cudaErrorInvalidMemcpyDirection);
    int gpu = rk_stream_gpu(stream);
    return copy(to, kind == cudaMemcpyDeviceToHost ? RK_PINNED : gpu, from,
                kind == cudaMemcpyHostToDevice ? RK_PINNED : gpu, bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t bytes, cudaStream_t stream) {
    cudaError_t error = rk_stream_check_current(stream);
    if (error)
        return error;
    int count = rk_process_settings()->gpu_count;
    if (to_device < 0 || to_device >= count || from_device < 0 || from_device >= count)
        return rk_process_note(cudaErrorInvalidDevice);
    return copy(to, to_device, from, from_device, bytes, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    cudaError_t error = rk_stream_check_current(stream);
    if (error || !bytes)
        return error;
    int gpu = rk_stream_gpu(stream);
    if (!rk_arena_holds(gpu, to, bytes))
        return rk_process_note(cudaErrorInvalidValue);
    push(stream,
         (transfer){
             .work.run = run_memset, .to = to, .to_place = gpu, .value = value, .bytes = bytes});
    return cudaSuccess;
}
