// Jobs across two hosts that share no files, with TCP between them. `two-hosts` makes the hosts.
#include <stdlib.h>
#include <sys/wait.h>

#include "harness/tests/cells.h"
#include "harness/tests/program.h"

enum { LACKS_THE_RIGHTS = 77 };

// A program under RANKLE_BUILD, and a backend.
#define ON_MPI "rankle", "mpi"
#define ON_STAND_IN_NCCL "stand-in/rankle", "nccl"

typedef struct {
    int status;
    char output[1 << 15]; // both streams
} hosts_run;

// In the test's folder, which the second host cannot see. The time limit only ends a stuck test.
static void run_on_two_hosts(void **state, int cut_after_packets, const char *program,
                             const char *backend, const char *arguments, hosts_run *run) {
    char command[1024];
    setenv("FOLDER", rk_test_path(state, ".").text, 1);
    snprintf(command, sizeof command,
             "cp workloads/conv-syncbn/* \"$FOLDER\" && "
             "script=\"$PWD/harness/launch/mpi/tests/two-hosts\" && cd \"$FOLDER\" && "
             "timeout 200 \"$script\" \"$PWD\" %d \"$RANKLE_BUILD/%s\" %s --backend %s 2>&1",
             cut_after_packets, program, arguments, backend);
    FILE *output = popen(command, "r");
    assert_non_null(output);
    run->output[fread(run->output, 1, sizeof run->output - 1, output)] = '\0';
    while (fgetc(output) != EOF)
        continue;
    int ending = pclose(output);
    run->status = WEXITSTATUS(ending);
    if (run->status == LACKS_THE_RIGHTS) {
        print_message("Skipped, for lack of the right to make network namespaces: %s", run->output);
        skip();
    }
}

static void assert_status(const hosts_run *run, int status) {
    if (run->status != status)
        fail_msg("status %d, and %d was expected:\n%s", run->status, status, run->output);
}

static long packets_that_crossed(void **state) {
    char text[32] = "";
    FILE *file = fopen(rk_test_path(state, "packets").text, "r");
    assert_true(file && fgets(text, sizeof text, file));
    fclose(file);
    return strtol(text, NULL, 10);
}

static void the_matrix_passes_across_hosts(void **state) {
    hosts_run run;
    // A small share may have no deadlock.
    run_on_two_hosts(state, 0, ON_MPI, "run pipeline-receive-before-drain", &run);
    assert_status(&run, 0);
    rk_label share = rk_test_share_option(RK_TEST_IS_SANITIZED ? 13 : 7);
    run_on_two_hosts(state, 0, ON_MPI, rk_label_of("run %s", share.text).text, &run);
    assert_status(&run, 0);
    assert_rows(rk_test_path(state, "rankle.db").text,
                "SELECT DISTINCT backend, verdict FROM results; "
                "SELECT DISTINCT message LIKE 'rank % waits for rank %' FROM results WHERE "
                "finding_kind = 'deadlock'",
                "mpi|pass\n1");
    assert_true(packets_that_crossed(state) > 1000);
}

// A sum of two has one order, so the bits must be those of `sim`.
static void a_workload_reaches_a_host_that_lacks_its_files(void **state) {
    hosts_run run;
    run_on_two_hosts(state, 0, ON_MPI, "train workload.yaml --topology dp=2,pp=2,accum=2 --out far",
                     &run);
    assert_status(&run, 0);
    rk_test_process process;
    RANKLE(&process, 0, "train", "workloads/conv-syncbn/workload.yaml", "--topology",
           "dp=2,pp=2,accum=2", "--out", rk_test_path(state, "near").text);
    assert_true(rk_test_file_digest(rk_test_path(state, "far").text) ==
                rk_test_file_digest(rk_test_path(state, "near").text));
}

static void a_cut_link_ends_a_job_that_has_no_time_limit(void **state) {
    hosts_run run;
    run_on_two_hosts(state, 2000, ON_MPI,
                     "train workload.yaml --topology dp=2 --epochs 1000000 --out far", &run);
    assert_status(&run, 1);
    assert_mentions(run.output, "rank 1 has not been heard from");
}

// The cell that is cut gets a finding. Then no new job can start, which ends the run.
static void a_cut_link_costs_a_cell_and_loses_none(void **state) {
    hosts_run run;
    run_on_two_hosts(state, 2000, ON_MPI,
                     "run 'syncbn-*' --topology dp=2 --seeds 100000 --timeout 4", &run);
    assert_status(&run, 3);
    assert_mentions(run.output, "mpirun ended before its ranks had started");
    rk_label database = rk_test_path(state, "rankle.db");
    assert_rows(database.text,
                "SELECT verdict, finding_kind, message LIKE '%rank 1 has not been heard from%' "
                "FROM results WHERE verdict != 'pass'",
                "fail|timeout|1");
    assert_rows(database.text, "SELECT count(*) > 0 FROM results WHERE verdict = 'pass'", "1");
}

// The second host does not inherit the variable, and so has eight. Ranks go round the two.
static void each_hosts_gpus_are_counted_for_its_own_ranks(void **state) {
    hosts_run run;
    setenv("RANKLE_STAND_IN_GPUS", "1", 1);
    run_on_two_hosts(state, 0, ON_STAND_IN_NCCL,
                     "run sync-batchnorm --topology dp=1 --topology dp=4", &run);
    unsetenv("RANKLE_STAND_IN_GPUS");
    assert_status(&run, 0);
    assert_rows(rk_test_path(state, "rankle.db").text,
                "SELECT DISTINCT topology, verdict, reason FROM cells; "
                "SELECT value FROM environment WHERE name = 'gpu_count'",
                "dp=1|pass|NULL\n"
                "dp=4|skip|nccl needs 4 GPUs for this topology, 2 of them on rank 2's host, which "
                "has 1; add --share-gpus\n9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_hosts_gpus_are_counted_for_its_own_ranks),
        FOLDER_TEST(the_matrix_passes_across_hosts),
        FOLDER_TEST(a_workload_reaches_a_host_that_lacks_its_files),
        FOLDER_TEST(a_cut_link_ends_a_job_that_has_no_time_limit),
        FOLDER_TEST(a_cut_link_costs_a_cell_and_loses_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
