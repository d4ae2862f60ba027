// The default matrix on the cuda device finds what `sim` finds on the CPU, under each backend.
#include <stdlib.h>

#include "harness/launch/gpu/tests/support.h"
#include "harness/tests/cells.h"
#include "harness/tests/program.h"

#define DATABASE rk_test_path(state, "rankle.db").text
#define PAIRS                                                                                      \
    "cells cpu JOIN cells gpu USING (case_name, variant, topology, seed) "                         \
    "WHERE cpu.run_id = 1 AND gpu.run_id = 2"

static void check_backend(void **state, const char *backend, int parts) {
    rk_test_process process;
    rk_label share = rk_test_share_option(RK_TEST_IS_SANITIZED ? 4 * parts : parts);
    rk_test_run(&process, 0, (rk_test_command){WORDS("run", share.text), .folder = *state});
    rk_test_run(&process, 0,
                (rk_test_command){
                    WORDS("run", share.text, "--device=cuda", "--backend", backend, "--share-gpus"),
                    .folder = *state});
    // A divergence's message has its numbers, which rounding may change.
    assert_rows(DATABASE,
                "SELECT case_name, variant, topology, gpu.message FROM " PAIRS " AND NOT ("
                "cpu.verdict = gpu.verdict AND cpu.finding_kind IS gpu.finding_kind AND "
                "json_remove(cpu.finding, '$.message', '$.error') IS json_remove(gpu.finding, "
                "'$.message', '$.error') AND "
                "(cpu.message IS gpu.message OR cpu.finding_kind GLOB '*-divergence'))",
                "");
    assert_rows(DATABASE, "SELECT DISTINCT verdict FROM results WHERE run_id = 2", "pass");
    assert_rows(DATABASE, "SELECT DISTINCT count(*) FROM cells GROUP BY run_id",
                rk_test_query(DATABASE, "SELECT count(*) FROM " PAIRS).text);
    assert_rows(DATABASE, "SELECT DISTINCT backend, device FROM results WHERE run_id = 2",
                rk_label_of("%s|%s", backend, rk_test_device_name()).text);
}

static void under_sim(void **state) {
    check_backend(state, "sim", 3);
}

static void under_mpi(void **state) {
    check_backend(state, "mpi", 8);
}

// The stand-ins have eight GPUs unless they are told otherwise, and the workloads use those.
static void under_nccl(void **state) {
    setenv("RANKLE_STAND_IN_GPUS", "1", 1);
    check_backend(state, "nccl", 6);
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(under_sim), FOLDER_TEST(under_mpi),
                                       FOLDER_TEST(under_nccl)};
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
