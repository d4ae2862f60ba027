#include "runtime/tests/stand-in/scenario.h"

#include <cublas_v2.h>

SCENARIO(there_are_eight_gpus_by_default) {
    int count = 0, version = 0;
    struct cudaDeviceProp properties;
    OK(cudaGetDeviceCount(&count));
    CHECK(count == 8);
    OK(cudaGetDeviceProperties(&properties, 7));
    CHECK(strcmp(properties.name, "stand-in") == 0);
    OK(cudaDriverGetVersion(&version));
    CHECK(version == CUDART_VERSION);
    CHECK(cudaSetDevice(8) == cudaErrorInvalidDevice);
    CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
    OK(cudaGetLastError());
}

SCENARIO(a_machine_may_have_no_gpu, .controls = {{"RANKLE_STAND_IN_GPUS", "0"}}) {
    int count = -1;
    CHECK(cudaGetDeviceCount(&count) == cudaErrorNoDevice && count == 0);
}

SCENARIO(an_empty_list_hides_every_gpu, .controls = {{"CUDA_VISIBLE_DEVICES", ""}}) {
    CHECK(cudaSetDevice(0) == cudaErrorNoDevice);
}

SCENARIO(a_machine_may_have_no_driver, .controls = {{"RANKLE_STAND_IN_GPUS", "no-driver"}}) {
    int count = -1, version = -1;
    cublasHandle_t handle;
    ncclComm_t comm;
    CHECK(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver && count == -1);
    CHECK(cudaDriverGetVersion(&version) == cudaSuccess && version == 0);
    CHECK(cudaRuntimeGetVersion(&version) == cudaSuccess && version == CUDART_VERSION);
    CHECK(ncclGetVersion(&version) == ncclSuccess && version == 22809);
    CHECK(cublasCreate(&handle) == CUBLAS_STATUS_NOT_INITIALIZED);
    CHECK(ncclCommInitRankConfig(&comm, 1, self->ids[0], 0, NULL) == ncclUnhandledCudaError);
}

SCENARIO(a_bad_control_is_not_ignored, .controls = {{"RANKLE_STAND_IN_MEMORY", "1G"}},
         .violation = "bad number '1G'") {
    cudaSetDevice(0);
}

SCENARIO(the_log_names_physical_gpus_and_nccl_calls,
         .controls = {{"CUDA_VISIBLE_DEVICES", "5,2,9,1"}}) {
    char path[PATH_MAX], expected[256], text[256] = "";
    snprintf(path, sizeof path, "%s/log", getenv("TMPDIR"));
    setenv("RANKLE_STAND_IN_LOG", path, 1);
    int count = 0;
    CHECK(cudaGetDeviceCount(&count) == cudaSuccess && count == 2);
    OK(cudaSetDevice(1) || cudaSetDevice(0) || cudaSetDevice(1));

    ncclComm_t comms[2];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    for (int i = 0; i < 2; i++)
        CHECK(ncclCommInitRankConfig(&comms[i], 1, self->ids[i], 0, &config) == ncclInProgress);
    for (ncclResult_t result = ncclInProgress; result == ncclInProgress;)
        OK(ncclCommGetAsyncError(comms[1], &result));
    OK(ncclGroupStart() || ncclGroupEnd() || ncclCommAbort(comms[0]) || ncclCommDestroy(comms[1]));

    FILE *log = fopen(path, "r");
    CHECK(log && fread(text, 1, sizeof text - 1, log) > 0);
    OK(fclose(log) || unlink(path));
    int p = getpid();
    snprintf(expected, sizeof expected,
             "%d gpu 2\n%d gpu 5\n%d init 1\n%d init 1\n%d group 0\n%d abort\n%d destroy\n", p, p,
             p, p, p, p, p);
    CHECK(strcmp(text, expected) == 0);
}

SCENARIO(a_child_forked_after_initialisation_has_no_cuda) {
    int count, status;
    OK(cudaGetDeviceCount(&count));
    if (fork() == 0)
        _exit(cudaSetDevice(0));
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == cudaErrorInitializationError);
    OK(cudaSetDevice(0));
}

static void errors_have_words(void **state) {
    (void)state;
    assert_string_equal(cudaGetErrorName(cudaErrorNoDevice), "cudaErrorNoDevice");
    assert_string_equal(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory");
    assert_string_equal(cudaGetErrorString((cudaError_t)999), "unknown error");
    assert_string_equal(cublasGetStatusString(CUBLAS_STATUS_INVALID_VALUE), "invalid value");
    assert_string_equal(ncclGetErrorString(ncclInvalidUsage), "invalid usage");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(there_are_eight_gpus_by_default),
        cmocka_unit_test(a_machine_may_have_no_gpu),
        cmocka_unit_test(an_empty_list_hides_every_gpu),
        cmocka_unit_test(a_machine_may_have_no_driver),
        cmocka_unit_test(a_bad_control_is_not_ignored),
        cmocka_unit_test(the_log_names_physical_gpus_and_nccl_calls),
        cmocka_unit_test(a_child_forked_after_initialisation_has_no_cuda),
        cmocka_unit_test(errors_have_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
