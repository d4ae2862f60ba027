// Launching kernels, and running their threads one at a time.
#include <link.h>
#include <stdalign.h>
#include <string.h>

#include <stand_in_launch.h>

#include "runtime/base/random.h"
#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/lane.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"
#include "runtime/tests/stand-in/stream.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

// The thread-local storage of a kernel's module, which is where its __shared__ arrays are.
typedef struct {
    const void *anchor;
    void *start;
    size_t bytes;
} shared_memory;

typedef struct {
    rk_work work;
    int gpu;
    int64_t number;
    unsigned blocks, threads;
    shared_memory shared;
    void (*thread)(const void *call);
    alignas(max_align_t) char call[];
} launch;

static struct {
    shared_memory shared; // of the latest launch
    int barrier_line;     // where this round's threads have stopped; 0 before the first does
    uint64_t orders_drawn;
} kernels;

static void spoil(shared_memory shared) {
    if (shared.bytes)
        memset(shared.start, RK_GARBAGE, shared.bytes);
}

static int match_module(struct dl_phdr_info *module, size_t info_bytes, void *sought) {
    (void)info_bytes;
    shared_memory *shared = sought;
    uintptr_t offset = (uintptr_t)shared->anchor - (uintptr_t)module->dlpi_tls_data;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        if (module->dlpi_phdr[i].p_type == PT_TLS && offset < module->dlpi_phdr[i].p_memsz) {
            shared->start = module->dlpi_tls_data;
            shared->bytes = module->dlpi_phdr[i].p_memsz;
            return 1;
        }
    }
    return 0;
}

static shared_memory shared_memory_around(const void *anchor) {
    if (anchor != kernels.shared.anchor) {
        kernels.shared = (shared_memory){.anchor = anchor};
        if (anchor)
            dl_iterate_phdr(match_module, &kernels.shared);
        spoil(kernels.shared);
    }
    return kernels.shared;
}

// Each order alone hides some races: going down, a tree reduction needs no barriers. So every
// round takes one of two, by a draw that is the same in each run of the program.
static bool draw_order(void) {
    return rk_random_bits(0, kernels.orders_drawn++) & 1;
}

// Down from the last, or up from the middle and round.
static unsigned in_order(bool downwards, unsigned turn, unsigned count) {
    if (downwards)
        return count - 1 - turn;
    unsigned index = turn + count / 2;
    return index < count ? index : index - count;
}

static _Noreturn void barrier_missed(void) {
    rk_violation("a thread ends without reaching a __syncthreads that others wait at");
}

void rk_stand_in_barrier(int line) {
    if (kernels.barrier_line && kernels.barrier_line != line)
        rk_violation("threads wait at different __syncthreads, on lines %d and %d",
                     kernels.barrier_line, line);
    kernels.barrier_line = line;
    if (!rk_lane_pause())
        barrier_missed();
}

// Takes every thread from its barrier to the next. False if they ended instead.
static bool resume_threads(unsigned threads) {
    bool downwards = draw_order();
    unsigned waiting = 0;
    kernels.barrier_line = 0;
    for (unsigned turn = 0; turn < threads; turn++) {
        threadIdx.x = in_order(downwards, turn, threads);
        waiting += rk_lane_resume((int)threadIdx.x);
    }
    if (waiting && waiting < threads)
        barrier_missed();
    return waiting;
}

// If the first thread meets no barrier then none may, and the others need no stacks of their own.
static void run_block(const launch *l) {
    bool downwards = draw_order();
    kernels.barrier_line = 0;
    threadIdx.x = in_order(downwards, 0, l->threads);
    bool has_barriers = rk_lane_start((int)threadIdx.x, l->thread, l->call);
    for (unsigned turn = 1; turn < l->threads; turn++) {
        threadIdx.x = in_order(downwards, turn, l->threads);
        if (!has_barriers)
            l->thread(l->call);
        else if (!rk_lane_start((int)threadIdx.x, l->thread, l->call))
            barrier_missed();
    }
    if (!has_barriers)
        return;
    while (resume_threads(l->threads))
        continue;
    spoil(l->shared);
}

static bool run_launch(rk_work *work) {
    const launch *l = (launch *)work;
    if (l->number == rk_process_settings()->faulty_launch) {
        rk_process_break(cudaErrorIllegalAddress);
        return false;
    }
    rk_arena_close_all_but(l->gpu);
    rk_arena_open(l->gpu);
    gridDim = (uint3){l->blocks, 1, 1};
    blockDim = (uint3){l->threads, 1, 1};
    bool downwards = draw_order();
    for (unsigned turn = 0; turn < l->blocks; turn++) {
        blockIdx.x = in_order(downwards, turn, l->blocks);
        run_block(l);
    }
    return true;
}

static bool is_within(uint3 size, unsigned most) {
    return size.x && size.y && size.z && size.x <= most;
}

cudaError_t rk_stand_in_launch(const rk_stand_in_kernel *kernel) {
    cudaError_t error = rk_stream_check_current(kernel->stream);
    if (error)
        return error;
    if (rk_process_last_error() == cudaErrorMemoryAllocation)
        return cudaErrorMemoryAllocation;
    uint3 grid = kernel->grid, block = kernel->block;
    if (!is_within(grid, INT32_MAX) || !is_within(block, RK_LANES))
        return rk_process_note(cudaErrorInvalidConfiguration);
    if (kernel->extras || grid.y > 1 || grid.z > 1 || block.y > 1 || block.z > 1)
        rk_violation("launch attributes, dynamic shared memory, y and z are not modelled");
    launch *l = rk_zeroed(sizeof *l + kernel->call_bytes);
    *l = (launch){.work.run = run_launch,
                  .gpu = rk_stream_gpu(kernel->stream),
                  .number = ++rk_tally()->launches,
                  .blocks = grid.x,
                  .threads = block.x,
                  .shared = shared_memory_around(kernel->shared_anchor),
                  .thread = kernel->thread};
    memcpy(l->call, kernel->call, kernel->call_bytes);
    rk_stream_push(kernel->stream, &l->work);
    return cudaSuccess;
}
