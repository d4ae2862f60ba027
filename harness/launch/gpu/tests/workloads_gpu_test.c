// The workloads on the cuda device against PyTorch's results, under each backend.
#include "harness/launch/gpu/tests/support.h"
#include "harness/tests/program.h"
#include "harness/workload/tests/pytorch.h"

static void check_backend(void **state, const char *backend, int parts) {
    rk_platform platform;
    rk_test_gpu_platform(backend, 1, &platform);
    assert_int_equal(
        rk_test_check_workloads(&platform, parts, rk_test_path(state, "out.safetensors").text),
        RK_TEST_WORKLOAD_PAIRS);
}

static void under_sim(void **state) {
    check_backend(state, "sim", 2);
}

static void under_mpi(void **state) {
    check_backend(state, "mpi", 6);
}

static void under_nccl(void **state) {
    check_backend(state, "nccl", 4);
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(under_sim), FOLDER_TEST(under_mpi),
                                       FOLDER_TEST(under_nccl)};
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
