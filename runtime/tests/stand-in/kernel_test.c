#include "runtime/tests/stand-in/scenario.h"

#include <math.h>

#include "runtime/comm/sim/fiber.h"
#include "runtime/tests/stand-in/sample_kernels.h"

static cudaError_t launch(rk_sample_kernel kernel, unsigned blocks, unsigned threads,
                          cudaStream_t stream, float *to) {
    return rk_sample_launch(kernel, blocks, threads, stream, (rk_sample_argument){.to = to});
}

// The first `count` results, on the host.
static const float *results_of(rk_sample_kernel kernel, unsigned blocks, unsigned threads,
                               size_t count) {
    cudaStream_t stream = new_stream();
    float *to = on_device(count * sizeof *to);
    OK(launch(kernel, blocks, threads, stream, to));
    return download(to, count * sizeof *to, stream);
}

SCENARIO(every_thread_runs) {
    const float *indices = results_of(RK_SAMPLE_INDEX, 5, 33, 165);
    for (int i = 0; i < 165; i++)
        CHECK(indices[i] == (float)i);
    CHECK(rk_stand_in_count().launches == 1);
}

SCENARIO(neither_blocks_nor_threads_run_in_order) {
    cudaStream_t stream = new_stream();
    for (int round = 0; round < 8; round++) {
        float *counter = UPLOAD(float, 0, 0, 0, 0, 0);
        OK(launch(RK_SAMPLE_ARRIVAL, 2, 2, stream, counter + 1));
        CHECK(HOLDS(counter, stream, float, 4, 3, 2, 1, 0));
    }
}

static void check_sums(void *unused) {
    (void)unused;
    for (unsigned threads = 1; threads <= 1024; threads *= 4) {
        const float *sums = results_of(RK_SAMPLE_SUM, 3, threads, 3);
        for (unsigned block = 0; block < 3; block++)
            CHECK(2 * sums[block] == (float)(threads * (2 * block * threads + threads - 1)));
    }
}

SCENARIO(barriers_hold_on_any_stack) {
    check_sums(NULL);
    for (int i = 0; i < 2; i++) {
        rk_fiber_stack *stack = rk_fiber_stack_new(0);
        rk_fiber *fiber = rk_fiber_new(stack, check_sums, NULL);
        CHECK(stack && fiber && !rk_fiber_resume(fiber));
    }
    check_sums(NULL);
}

SCENARIO(a_missing_barrier_gives_wrong_sums) {
    const float *sums = results_of(RK_SAMPLE_RACY_SUM, 16, 32, 16);
    int wrong = 0;
    for (int block = 0; block < 16; block++)
        wrong += sums[block] != (float)(1024 * block + 496);
    CHECK(wrong > 0);
}

// AddressSanitizer checks the bounds of shared arrays instead.
SCENARIO(shared_memory_starts_as_garbage) {
    const float *found = results_of(RK_SAMPLE_STALE_SHARED, 3, 2, 3);
    int garbage = !!isnan(found[0]) + !!isnan(found[1]) + !!isnan(found[2]);
#ifdef __SANITIZE_ADDRESS__
    CHECK(garbage == 0);
#else
    CHECK(garbage == 3);
#endif
}

static void diverge(rk_sample_kernel kernel) {
    cudaStream_t stream = new_stream();
    OK(rk_sample_launch(kernel, 1, 8, stream, (rk_sample_argument){.odd_one = 2}));
    finish(stream);
}

SCENARIO(no_thread_may_skip_a_barrier, .violation = "ends without reaching") {
    diverge(RK_SAMPLE_ONE_LEAVES);
}

SCENARIO(no_thread_may_wait_alone, .violation = "ends without reaching") {
    diverge(RK_SAMPLE_ONE_WAITS);
}

SCENARIO(no_thread_may_wait_alone_later, .violation = "ends without reaching") {
    diverge(RK_SAMPLE_ONE_WAITS_AGAIN);
}

SCENARIO(threads_must_wait_at_the_same_barrier, .violation = "different __syncthreads") {
    diverge(RK_SAMPLE_ONE_STRAYS);
}

SCENARIO(bad_launches_are_refused) {
    cudaStream_t stream = new_stream();
    CHECK(launch(RK_SAMPLE_INDEX, 0, 1, stream, NULL) == cudaErrorInvalidConfiguration);
    CHECK(launch(RK_SAMPLE_INDEX, 1, 0, stream, NULL) == cudaErrorInvalidConfiguration);
    CHECK(launch(RK_SAMPLE_INDEX, 1, 1025, stream, NULL) == cudaErrorInvalidConfiguration);
    CHECK(launch(RK_SAMPLE_INDEX, 1U << 31, 1, stream, NULL) == cudaErrorInvalidConfiguration);
    CHECK(launch(RK_SAMPLE_INDEX, 1, 1, NULL, NULL) == cudaErrorInvalidResourceHandle);
    OK(cudaSetDevice(1));
    CHECK(launch(RK_SAMPLE_INDEX, 1, 1, stream, NULL) == cudaErrorInvalidResourceHandle);
    CHECK(rk_stand_in_count().launches == 0);
}

// The copy opens both GPUs' memory just before the kernel runs.
SCENARIO(a_kernel_cannot_touch_another_gpus_memory, .dies_of = SIGSEGV) {
    float *foreign = on_device(4);
    OK(cudaSetDevice(1));
    cudaStream_t stream = new_stream();
    OK(cudaMemcpyPeerAsync(on_device(4), 1, foreign, 0, 4, stream));
    OK(launch(RK_SAMPLE_INDEX, 1, 1, stream, foreign));
    finish(stream);
}

SCENARIO(launches_see_out_of_memory_until_it_is_cleared) {
    cudaStream_t stream = new_stream();
    void *too_much;
    CHECK(cudaMalloc(&too_much, (size_t)2 << 30) == cudaErrorMemoryAllocation);
    CHECK(launch(RK_SAMPLE_INDEX, 1, 1, stream, on_device(4)) == cudaErrorMemoryAllocation);
    CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
    OK(launch(RK_SAMPLE_INDEX, 1, 1, stream, on_device(4)));
}

SCENARIO(a_fault_shows_when_it_runs_and_stays,
         .controls = {{"RANKLE_STAND_IN_FAULT", "launch:2"}}) {
    cudaStream_t stream = new_stream();
    float *to = on_device(4);
    OK(launch(RK_SAMPLE_INDEX, 1, 1, stream, to));
    cudaEvent_t before = recorded_on(stream);
    OK(launch(RK_SAMPLE_INDEX, 1, 1, stream, to) || cudaEventSynchronize(before));
    CHECK(cudaEventSynchronize(recorded_on(stream)) == cudaErrorIllegalAddress);
    cudaError_t later[] = {cudaGetLastError(),     cudaGetLastError(),
                           cudaEventQuery(before), cudaFree(to),
                           cudaSetDevice(1),       launch(RK_SAMPLE_INDEX, 1, 1, stream, to)};
    for (size_t i = 0; i < sizeof later / sizeof *later; i++)
        CHECK(later[i] == cudaErrorIllegalAddress);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_thread_runs),
        cmocka_unit_test(neither_blocks_nor_threads_run_in_order),
        cmocka_unit_test(barriers_hold_on_any_stack),
        cmocka_unit_test(a_missing_barrier_gives_wrong_sums),
        cmocka_unit_test(shared_memory_starts_as_garbage),
        cmocka_unit_test(no_thread_may_skip_a_barrier),
        cmocka_unit_test(no_thread_may_wait_alone),
        cmocka_unit_test(no_thread_may_wait_alone_later),
        cmocka_unit_test(threads_must_wait_at_the_same_barrier),
        cmocka_unit_test(bad_launches_are_refused),
        cmocka_unit_test(a_kernel_cannot_touch_another_gpus_memory),
        cmocka_unit_test(launches_see_out_of_memory_until_it_is_cleared),
        cmocka_unit_test(a_fault_shows_when_it_runs_and_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
