// The conformance suite on the cuda device, under each backend. This program is its own ranks.
#include "harness/launch/gpu/tests/support.h"
#include "harness/tests/scenarios.h"

static void check_backend(const char *backend) {
    rk_platform platform;
    rk_test_gpu_platform(backend, RK_TEST_MOST_RANKS, &platform);
    rk_test_platform_conforms(&platform);
}

static void nccl_conforms(void **state) {
    (void)state;
    check_backend("nccl");
}

static void mpi_conforms(void **state) {
    (void)state;
    check_backend("mpi");
}

static void sim_conforms(void **state) {
    (void)state;
    check_backend("sim");
}

int main(int count, char **arguments) {
    if (rk_test_is_a_rank(count, arguments))
        return rk_test_serve_as_rank(arguments, &rk_test_conformance_program);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nccl_conforms), cmocka_unit_test(mpi_conforms),
        cmocka_unit_test(sim_conforms), // last, since it starts CUDA in this process
    };
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
