#include "runtime/tests/stand-in/scenario.h"

#include <math.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier): AddressSanitizer's name, which is null without it
__attribute__((weak)) int __asan_address_is_poisoned(const volatile void *address);

SCENARIO(values_survive_every_kind_of_copy) {
    int *first = UPLOAD(int, 1, 2, 3), *second = on_device(12);
    cudaStream_t stream = new_stream();
    OK(cudaMemcpyAsync(second, first, 12, cudaMemcpyDeviceToDevice, stream));
    OK(cudaMemsetAsync(second + 1, 0, 4, stream));
    finish(stream);
    OK(cudaSetDevice(1));
    int *third = on_device(12);
    stream = new_stream();
    OK(cudaMemcpyPeerAsync(third, 1, second, 0, 12, stream));
    CHECK(HOLDS(third, stream, int, 1, 0, 3));
}

SCENARIO(the_host_cannot_touch_device_memory, .dies_of = SIGSEGV) {
    volatile int *device = UPLOAD(int, 1);
    CHECK(*device == 1);
}

// More GPUs than a processor has protection keys.
static int *upload_to_many_gpus(void) {
    int *last = NULL;
    for (int gpu = 0; gpu < 40; gpu++) {
        OK(cudaSetDevice(gpu));
        last = UPLOAD(int, gpu);
        CHECK(HOLDS(last, new_stream(), int, gpu));
    }
    return last;
}

SCENARIO(memory_works_without_a_key, .controls = {{"RANKLE_STAND_IN_GPUS", "40"}}) {
    int *device = upload_to_many_gpus();
    CHECK(HOLDS(device, new_stream(), int, 39));
}

SCENARIO(memory_is_closed_without_a_key, .controls = {{"RANKLE_STAND_IN_GPUS", "40"}},
         .dies_of = SIGSEGV) {
    volatile int *device = upload_to_many_gpus();
    CHECK(*device == 39);
}

SCENARIO(new_and_reused_memory_holds_garbage) {
    CHECK(isnan(*(double *)download(on_device(8), 8, new_stream())));
    CHECK(isnan(*(float *)pinned(4)));
    float *old = UPLOAD(float, 1);
    OK(cudaFree(old));
    CHECK(on_device(4) == old);
    CHECK(isnan(*(float *)download(old, 4, new_stream())));
}

SCENARIO(allocations_are_aligned_and_have_redzones) {
    char *address = on_device(256);
    CHECK((uintptr_t)address % 256 == 0 && (char *)on_device(1) > address + 256);
    if (!__asan_address_is_poisoned)
        return;
    CHECK(__asan_address_is_poisoned(address - 1) && __asan_address_is_poisoned(address + 256));
    CHECK(!__asan_address_is_poisoned(address + 255));
    OK(cudaFree(address));
    CHECK(__asan_address_is_poisoned(address));
}

SCENARIO(each_gpu_runs_out_of_memory, .controls = {{"RANKLE_STAND_IN_MEMORY", "1000"}}) {
    void *most = on_device(900), *more;
    CHECK(cudaMalloc(&more, 101) == cudaErrorMemoryAllocation);
    CHECK(cudaMalloc(&more, SIZE_MAX) == cudaErrorMemoryAllocation);
    OK(cudaFree(most) || cudaMalloc(&more, 1000) || cudaSetDevice(1) || cudaMalloc(&more, 1000));
    CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
    CHECK(rk_stand_in_count().mallocs == 3 && rk_stand_in_count().frees == 1);
}

SCENARIO(only_live_allocations_can_be_freed) {
    char *device = on_device(8), *host = pinned(8);
    CHECK(cudaFree(device + 1) == cudaErrorInvalidValue);
    CHECK(cudaFree(host) == cudaErrorInvalidValue && cudaFreeHost(device) == cudaErrorInvalidValue);
    OK(cudaFree(device) || cudaFreeHost(host) || cudaFree(NULL));
    CHECK(cudaFree(device) == cudaErrorInvalidValue && cudaFreeHost(host) == cudaErrorInvalidValue);
}

SCENARIO(bad_copies_are_refused) {
    char *device = on_device(8), *host = pinned(16), *freed = on_device(8), pageable[8] = "";
    cudaStream_t stream = new_stream();
    OK(cudaFree(freed) || cudaSetDevice(1));
    char *foreign = on_device(8);
    CHECK(cudaMemsetAsync(device, 0, 8, stream) == cudaErrorInvalidResourceHandle);
    CHECK(cudaMemcpyAsync(host, device, 8, cudaMemcpyDeviceToHost, stream) ==
          cudaErrorInvalidResourceHandle);
    OK(cudaSetDevice(0));
    cudaError_t results[] = {
        cudaMemcpyAsync(device, host, 9, cudaMemcpyHostToDevice, stream),
        cudaMemcpyAsync(host + 9, device, 8, cudaMemcpyDeviceToHost, stream),
        cudaMemcpyAsync(device, pageable, 8, cudaMemcpyHostToDevice, stream),
        cudaMemcpyAsync(pageable, device, 8, cudaMemcpyDeviceToHost, stream),
        cudaMemcpyAsync(device, freed, 8, cudaMemcpyDeviceToDevice, stream),
        cudaMemcpyAsync(device, foreign, 8, cudaMemcpyDeviceToDevice, stream),
        cudaMemcpyPeerAsync(device, 1, foreign, 0, 8, stream),
        cudaMemsetAsync(device + 1, 0, 8, stream),
        cudaMemsetAsync(foreign, 0, 8, stream),
    };
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        CHECK(results[i] == cudaErrorInvalidValue);
}

SCENARIO(a_copy_must_match_its_direction, .violation = "direction") {
    cudaMemcpyAsync(pinned(8), on_device(8), 8, cudaMemcpyHostToDevice, new_stream());
}

SCENARIO(a_copy_must_not_overlap, .violation = "overlap") {
    char *device = on_device(8);
    cudaMemcpyAsync(device, device + 3, 4, cudaMemcpyDeviceToDevice, new_stream());
}

SCENARIO(pinned_memory_is_read_when_the_copy_runs) {
    int *host = pinned(4), *device = on_device(4);
    cudaStream_t stream = new_stream();
    *host = 1;
    OK(cudaMemcpyAsync(device, host, 4, cudaMemcpyHostToDevice, stream));
    *host = 2;
    CHECK(HOLDS(device, stream, int, 2));
}

SCENARIO(a_free_waits_for_its_gpu_alone) {
    int *host = pinned(4), *device = UPLOAD(int, 7);
    cudaStream_t stream = new_stream();
    OK(cudaMemcpyAsync(host, device, 4, cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamDestroy(stream) || cudaSetDevice(1));
    int64_t waits = rk_stand_in_count().host_waits;
    OK(cudaFree(on_device(4)));
    CHECK(*host != 7 && rk_stand_in_count().host_waits == waits);
    OK(cudaFree(device));
    CHECK(*host == 7 && rk_stand_in_count().host_waits == waits + 1);
}

SCENARIO(pinned_memory_must_outlive_its_copy, .violation = "freed while a queued copy") {
    void *host = pinned(4);
    OK(cudaMemcpyAsync(on_device(4), host, 4, cudaMemcpyHostToDevice, new_stream()));
    cudaFreeHost(host);
}

SCENARIO(memory_must_outlive_another_gpus_copy, .violation = "freed while a queued copy") {
    void *source = on_device(4);
    OK(cudaSetDevice(1));
    OK(cudaMemcpyPeerAsync(on_device(4), 1, source, 0, 4, new_stream()));
    cudaFree(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_survive_every_kind_of_copy),
        cmocka_unit_test(the_host_cannot_touch_device_memory),
        cmocka_unit_test(memory_works_without_a_key),
        cmocka_unit_test(memory_is_closed_without_a_key),
        cmocka_unit_test(new_and_reused_memory_holds_garbage),
        cmocka_unit_test(allocations_are_aligned_and_have_redzones),
        cmocka_unit_test(each_gpu_runs_out_of_memory),
        cmocka_unit_test(only_live_allocations_can_be_freed),
        cmocka_unit_test(bad_copies_are_refused),
        cmocka_unit_test(a_copy_must_match_its_direction),
        cmocka_unit_test(a_copy_must_not_overlap),
        cmocka_unit_test(pinned_memory_is_read_when_the_copy_runs),
        cmocka_unit_test(a_free_waits_for_its_gpu_alone),
        cmocka_unit_test(pinned_memory_must_outlive_its_copy),
        cmocka_unit_test(memory_must_outlive_another_gpus_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
