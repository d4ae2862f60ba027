// The conformance suite on the `mpi` backend. This program is its own ranks.
#include <stdlib.h>

#include "harness/tests/scenarios.h"
#include "reports/tests/support.h"

static void mpi_conforms_and_no_scenario_spoils_the_cluster(void **state) {
    (void)state;
    rk_platform_choice choice = {.backend = "mpi", .plugin_folder = getenv("RANKLE_BUILD")};
    rk_platform platform;
    rk_error error;
    if (rk_find_platform(choice, RK_TEST_MOST_RANKS, &platform, &error) != RK_OK)
        fail_msg("%s", error.message);
    rk_test_platform_conforms(&platform);
}

int main(int count, char **arguments) {
    if (rk_test_is_a_rank(count, arguments))
        return rk_test_serve_as_rank(arguments, &rk_test_conformance_program);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mpi_conforms_and_no_scenario_spoils_the_cluster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
