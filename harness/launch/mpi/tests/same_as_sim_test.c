// The `mpi` backend finds what `sim` finds.
#include "harness/tests/cells.h"
#include "harness/tests/program.h"

#define DATABASE rk_test_path(state, "rankle.db").text

// The two runs, cell by cell.
#define PAIRS                                                                                      \
    "cells sim JOIN cells mpi USING (case_name, variant, topology, seed) "                         \
    "WHERE sim.backend = 'sim' AND mpi.backend = 'mpi'"

static void assert_same_cells(void **state, const char *column) {
    char query[512];
    snprintf(query, sizeof query,
             "SELECT case_name, variant, topology, sim.%s, mpi.%s FROM " PAIRS
             " AND sim.%s IS NOT mpi.%s",
             column, column, column, column);
    assert_rows(DATABASE, query, "");
    assert_rows(DATABASE, "SELECT DISTINCT count(*) FROM cells GROUP BY run_id",
                rk_test_query(DATABASE, "SELECT count(*) FROM " PAIRS).text);
}

static void every_cell_of_the_default_matrix_agrees(void **state) {
    rk_test_process process;
    rk_label share = rk_test_share_option(RK_TEST_IS_SANITIZED ? 12 : 1);
    rk_test_run(&process, 0, (rk_test_command){WORDS("run", share.text), .folder = *state});
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("run", share.text, "--backend", "mpi"), .folder = *state});
    assert_same_cells(state, "verdict");
    assert_same_cells(state, "finding_kind");
    assert_same_cells(state, "finding ->> 'ranks'");
    assert_same_cells(state, "finding ->> 'step'");
    assert_same_cells(state, "finding ->> 'tensor'");
    assert_same_cells(state, "finding ->> 'locations'");
    // A divergence quotes values, whose last digit follows the order in which the backend sums.
    assert_rows(DATABASE,
                "SELECT sim.message, mpi.message FROM " PAIRS
                " AND sim.message IS NOT mpi.message AND sim.finding_kind NOT LIKE '%divergence'",
                "");

    assert_rows(DATABASE,
                "SELECT min(mpi.compute_seconds > 0), max(mpi.bytes_moved > 0), "
                "min(mpi.bytes_moved = 0 OR mpi.communication_seconds > 0), "
                "min(mpi.finding NOT NULL OR mpi.bytes_moved = sim.bytes_moved) FROM " PAIRS,
                "1|1|1|1");
    assert_rows(DATABASE,
                "SELECT run_id, value GLOB 'Open MPI [0-9]*' FROM environment WHERE name = 'mpi'",
                "2|1");
}

// No time limit could end these before the test's own patience does.
static void a_mismatch_a_deadlock_and_a_failure_give_the_same_finding(void **state) {
    for (int run = 0; run < 2; run++) {
        rk_test_process process;
        rk_test_run(
            &process, 0,
            (rk_test_command){WORDS("run", "deadlocks", "disagrees", "chatters", "--timeout=9999",
                                    "--backend", run ? "mpi" : "sim", "--json"),
                              .test_cases = true, .folder = *state});
        json_decref(rk_test_json_lines(process.out)); // with none of the chatter
    }
    assert_same_cells(state, "finding");
    assert_rows(DATABASE,
                "SELECT finding_kind FROM cells WHERE run_id = 2 AND finding NOT NULL ORDER BY 1",
                "collective-mismatch\ndeadlock\nerror");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_cell_of_the_default_matrix_agrees),
        FOLDER_TEST(a_mismatch_a_deadlock_and_a_failure_give_the_same_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
