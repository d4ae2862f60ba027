// The scripts and matrices of ci/, run as a nightly job runs them.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "harness/tests/program.h"

#define A_CASE "pipeline-inputs-unsorted"
#define RECIPE_TEST(test) cmocka_unit_test_setup_teardown(test, open_folder, rk_test_folder_close)

// The lines that `shell` runs start with these. The folders have a space in their names.
static const char prelude[] =
    "export RANKLE=\"$RANKLE_BUILD/rankle\" PATH=\"$1:$PATH\"\n"
    "top=$1 matrix=$1/matrix.yaml run=\"$1/the run\" history=\"$1/the history\"\n"
    "shard() { part=$1; shift; ci/run-shard \"$matrix\" \"$part\" \"$run\" \"$@\"; }\n"
    "night() { rm -rf \"$run\"; shard 1/2 \"$@\"; shard 2/2 \"$@\"; } >/dev/null 2>&1\n"
    "judge() { ci/judge \"$@\" \"$run\" \"$history\"; }\n"
    "eval \"$2\"\n";

// Runs each job at once, from a copy as Slurm does. LOSE names the task, or `judge`, that never
// starts.
static const char mock_sbatch[] =
    "#!/bin/sh\n"
    "here=$(dirname \"$0\") tasks=judge\n"
    "echo \"$*\" >>\"$here/submitted\"\n"
    "while [ \"${1#--}\" != \"$1\" ]; do\n"
    "    case $1 in\n"
    "    --array=1-*) tasks=$(seq \"${1#*1-}\") ;;\n"
    "    --output=*) output=${1#*=} ;;\n"
    "    --partition=none) echo 'sbatch: no such partition' >&2; exit 1 ;;\n"
    "    esac\n"
    "    shift\n"
    "done\n"
    "cp \"$1\" \"$here/spooled\" && shift\n"
    "for task in $tasks; do\n"
    "    [ \"$task\" = \"$LOSE\" ] || SLURM_ARRAY_TASK_ID=$task \"$here/spooled\" \"$@\" \\\n"
    "        >\"$(echo \"$output\" | sed \"s/%a/$task/\")\" 2>&1\n"
    "done\n"
    "echo '41;cluster'\n";

// What it returns lasts until the next call.
static const rk_test_process *shell(void **state, int status, const char *line) {
    static rk_test_process process;
    rk_test_run(&process, status,
                (rk_test_command){.program = "/bin/sh",
                                  .arguments = WORDS("-c", prelude, "sh", *state, line)});
    return &process;
}

static int open_folder(void **state) {
    const char matrix[] = "cases: " A_CASE " # on neither mpi nor cuda\n";
    if (rk_test_folder_open(state) != 0)
        return -1;
    rk_test_write_file(rk_test_path(state, "matrix.yaml").text, matrix, sizeof matrix - 1);
    rk_test_write_file(rk_test_path(state, "sbatch").text, mock_sbatch, sizeof mock_sbatch - 1);
    return chmod(rk_test_path(state, "sbatch").text, 0700);
}

static void assert_history_has(void **state, int runs) {
    assert_int_equal(rk_test_occurrences(shell(state, 0, "ls \"$history\"; :")->out, "\n"), runs);
}

static void assert_red(void **state, const char *line, const char *objection) {
    assert_mentions(shell(state, 1, line)->out, "The verdict is red");
    assert_mentions(shell(state, 0, "cat \"$run/verdict\" \"$run/report.md\"")->out,
                    "red\nThe verdict is red", objection);
}

static void a_green_night_is_reported_and_becomes_the_baseline(void **state) {
    assert_mentions(shell(state, 0, "night; judge")->out, "no earlier complete run",
                    "The verdict is green. The run is now the baseline.");
    assert_mentions(shell(state, 0, "night; judge")->out, "no regression against run 1");
    assert_history_has(state, 2);
    assert_mentions(
        shell(state, 0, "cd \"$run\"; head -qn 3 verdict report.md report.json junit.xml")->out,
        "green\n", "The verdict is green", "{", "<testsuite");
    shell(state, 0, "grep -q '<html' \"$run/report.html\"");
    assert_rows(rk_test_path(state, "the run/run.db").text,
                "SELECT count(DISTINCT run_id), count(DISTINCT shard) FROM cells", "1|2");
}

static void a_night_without_shards_is_not_given_an_older_run(void **state) {
    shell(state, 0, "night; judge");
    assert_mentions(shell(state, 2, "judge")->err, "judged already");
    assert_mentions(shell(state, 2, "shard 1/2")->err, "judged already");
    assert_red(state, "rm -r \"$run\"; judge", "No shard arrived");
    assert_red(state, "judge --accept", "No shard arrived");
    assert_string_equal(shell(state, 0, "ls \"$run\"")->out, "report.md\nverdict\n");
    assert_history_has(state, 1);
}

static void a_lost_or_damaged_shard_is_red_and_cannot_be_accepted(void **state) {
    shell(state, 0, "night; judge");
    assert_red(state, "night; rm \"$run\"/shard-2-*; judge", "Shard 2 of 2 was lost");
    assert_red(state, "judge --accept", "is incomplete");
    assert_red(state, "night; rm \"$run\"/shard-1-*.status; judge", "Shard 1 of 2 was lost");
    assert_red(state, "night; echo damage >\"$run/shard-1-of-2.db\"; judge --accept",
               "Shard 1 of 2 left no database");
    assert_red(state, "night; : >\"$run/shard-1-of-2.db\"; judge --accept", "incomplete");
    assert_history_has(state, 1);
}

static void shards_of_different_runs_are_red(void **state) {
    assert_red(state, "night; shard 1/1; judge --accept", "their counts differ");
    assert_red(state, "night; shard 2/2 --seeds 2; judge --accept", "by their matrices");
    assert_history_has(state, 0);
}

static void a_shard_that_runs_again_replaces_its_first_attempt(void **state) {
    shell(state, 0, "night; shard 2/2; judge");
}

static void a_regression_stays_red_until_it_is_accepted(void **state) {
    shell(state, 0, "night; judge");
    for (int night = 0; night < 2; night++)
        assert_red(state, "night --variant fixed; judge", "has regressed against run 1");
    assert_history_has(state, 1);
    assert_mentions(shell(state, 0, "judge --accept")->out, "accepted as the baseline");
    shell(state, 0, "night --variant fixed; judge");
}

static void the_baseline_is_the_latest_run_whatever_its_matrix(void **state) {
    shell(state, 0, "night --variant fixed; judge && night && judge");
    assert_red(state, "night --variant fixed; judge", "has regressed against run 2");
}

static void a_failed_cell_is_red_even_against_a_baseline_that_has_it(void **state) {
    shell(state, 0, "echo 'cases: mispredicts' >\"$matrix\"");
    assert_red(state, "RANKLE=$RANKLE-with-test-cases; night; judge", "has failed cells");
    assert_history_has(state, 0);
    assert_red(state, "judge --accept", "accepted as the baseline");
    assert_red(state, "RANKLE=$RANKLE-with-test-cases; night; judge", "still fails");
    assert_history_has(state, 1);
}

static void a_run_of_nothing_but_skips_is_red(void **state) {
    shell(state, 0, "echo 'topologies: mem=1K' >>\"$matrix\"");
    assert_red(state, "night; judge --accept", "No cell ran");
    assert_history_has(state, 0);
}

static void missing_gpus_are_red_without_a_baseline(void **state) {
    assert_red(state,
               "RANKLE=$RANKLE_BUILD/stand-in/rankle; export RANKLE_STAND_IN_GPUS=no-driver\n"
               "echo 'devices: [cpu, cuda]' >>\"$matrix\"; night; judge",
               "has failed cells");
    assert_red(state,
               "RANKLE=$RANKLE_BUILD/stand-in/rankle; export RANKLE_STAND_IN_GPUS=1\n"
               "rm -r \"$run\"; ci/run-shard ci/gpu.yaml 1/1 \"$run\" " A_CASE
               " --backend nccl --seeds 1 --repeat 1; judge",
               "has failed cells");
    assert_history_has(state, 0);
}

static void missing_mpi_is_red_without_a_baseline(void **state) {
    assert_red(state,
               "ln -s /bin/false \"$top/mpirun\"; echo 'backends: [sim, mpi]' >>\"$matrix\"\n"
               "night; judge",
               "Shard 1 of 2 ended with status 3");
}

#define WITHOUT_GPUS_OR_MPI                                                                        \
    "RANKLE=$RANKLE_BUILD/stand-in/rankle; export RANKLE_STAND_IN_GPUS=no-driver\n"                \
    "ln -sf /bin/false \"$top/mpirun\"\n"

static void a_need_is_found_however_the_matrix_spells_it(void **state) {
    static const struct {
        int status;
        const char *writes;
    } matrices[] = {
        {1, "echo 'backends: [sim, NCCL]'"},
        {1, "echo 'devices: [cpu, \"\\u0063uda\"]'"},
        {1, "echo '{\"devices\": [\"cpu\", \"Cuda\"]}'"},
        {1, "echo 'devices: [cpu, cuda]' | iconv -t UTF-16"},
        {3, "echo 'backends: [sim, MPI]'"},
        {3, "echo 'include: [{backends: &both [sim, \"Mpi\"]}, {backends: *both}]'"},
        {3, "echo 'backends: [sim, mpi]' | iconv -t UTF-16"},
        // These only mention a backend, and a skip of theirs is no failure.
        {0, "echo 'topologies: &nccl [own, mem=1K]'"},
        {0, "echo 'topologies: &mpi [own, mem=1K]'"},
        {0, "echo '{backends: [sim, mpi, nccl], exclude: [{backends: [mpi, nccl]}]}'"},
    };
    for (int i = 0; i < RK_LENGTH(matrices); i++) {
        char line[512];
        snprintf(line, sizeof line, WITHOUT_GPUS_OR_MPI "%s >\"$matrix\"; shard 1/1 " A_CASE,
                 matrices[i].writes);
        shell(state, matrices[i].status, line);
    }
}

static void the_arguments_decide_the_needs_too(void **state) {
    assert_mentions(shell(state, 1,
                          "RANKLE=$RANKLE_BUILD/stand-in/rankle; export RANKLE_STAND_IN_GPUS=1\n"
                          "shard 1/1 --backend nccl --json")
                        ->out,
                    "--fail-on-skip forbids");
    assert_mentions(shell(state, 3, "shard 1/1 --backend mpi --mpirun-arg --no-such-option")->err,
                    "no-such-option", "does not work here");
    shell(state, 0,
          WITHOUT_GPUS_OR_MPI "echo 'backends: [sim, mpi, nccl]' >>\"$matrix\"\n"
                              "echo 'topologies: [own, mem=1K]' >>\"$matrix\"\n"
                              "shard 1/1 --backend sim --label nccl");
}

static void a_bad_matrix_gets_the_error_of_run(void **state) {
    shell(state, 0, "echo 'backends: [mpi, gloo]' >>\"$matrix\"");
    assert_mentions(shell(state, 2,
                          "\"$RANKLE\" run --matrix \"$matrix\" 2>&1 | tee \"$top/said\"\n"
                          "shard 1/1 2>\"$top/said too\"")
                        ->out,
                    "gloo");
    shell(state, 0, "cmp \"$top/said\" \"$top/said too\"");
    assert_red(state, "judge", "ended with status 2");
}

static void a_damaged_history_is_red(void **state) {
    assert_red(state, "mkdir \"$history\"; echo damage >\"$history/run-1.db\"; night; judge",
               "The history could not be read");
}

static void the_history_keeps_its_latest_runs(void **state) {
    shell(state, 0,
          "night; judge\n"
          "for old in $(seq 14); do cp \"$run/run.db\" \"$history/run-1$old.db\"; done\n"
          "night; judge && ls \"$history\" | grep -c '^run-2' | grep -x 2");
    assert_history_has(state, 14);
}

static void slurm_runs_an_array_and_then_judges_it(void **state) {
    assert_mentions(
        shell(state, 0, "ci/slurm.sbatch \"$matrix\" 3 \"$run\" --gpus-per-node=4")->out,
        "The verdict is green");
    const char *submitted = shell(state, 0, "cat \"$top/submitted\"")->out;
    assert_mentions(submitted, "--gpus-per-node=4 --array=1-3 ", "\n", "--dependency=afterany:41 ");
    assert_int_equal(rk_test_occurrences(submitted, "--gpus"), 1);
    assert_int_equal(rk_test_occurrences(shell(state, 0, "ls \"$run\"/*/shard-*.db")->out, "\n"),
                     3);

    // A task may wait in the queue for days.
    shell(state, 0, "cp \"$run\"/*/shard-* \"$top\"");
    rk_test_query(rk_test_path(state, "shard-1-of-3.db").text,
                  "UPDATE shards SET started_at = '2001' || substr(started_at, 5)");
    shell(state, 0, "ci/judge \"$top\"");

    assert_mentions(shell(state, 1, "LOSE=2 ci/slurm.sbatch \"$matrix\" 3 \"$run\"")->out,
                    "Shard 2 of 3 was lost");
    assert_mentions(shell(state, 1, "LOSE=judge ci/slurm.sbatch \"$matrix\" 3 \"$run\"")->err,
                    "there is no verdict");
    shell(state, 1, "ci/slurm.sbatch \"$matrix\" 3 \"$run\" --partition=none");
    assert_mentions(shell(state, 0, "ci/slurm.sbatch \"$matrix\" 3 \"$run\"")->out,
                    "no regression against run 1");
}

static void bad_usage_is_refused(void **state) {
    static const struct {
        const char *line, *cause;
    } uses[] = {
        {"ci/run-shard", "usage"},
        {"shard 0/2", "I/N"},
        {"shard 3/2", "no shard 3 of 2"},
        {"matrix=absent.yaml; shard 1/2", "no matrix absent.yaml"},
        {"RANKLE=absent; shard 1/2", "run make"},
        {"ci/judge", "usage"},
        {"ci/judge --help", "usage"},
        {"ci/judge --accept \"$run\"", "needs a HISTORY"},
        {"ci/slurm.sbatch", "usage"},
        {"ci/slurm.sbatch \"$matrix\" many \"$run\"", "a count"},
        {"cd ci; ./slurm.sbatch \"$matrix\" 2 \"$run\"", "repository's root"},
    };
    for (int i = 0; i < RK_LENGTH(uses); i++)
        assert_mentions(shell(state, 2, uses[i].line)->err, uses[i].cause);
    assert_int_equal(rk_test_files_in(state), 2);
}

static void the_three_matrices_load_and_run(void **state) {
    static const struct {
        const char *name, *platforms;
    } matrices[] = {
        {"quick", "sim|cpu"},
        {"full", "mpi|cpu\nsim|cpu"},
        {"gpu", "mpi|cuda-stand-in\nnccl|cuda-stand-in\nsim|cuda-stand-in"},
    };
    for (int i = 0; i < RK_LENGTH(matrices); i++) {
        char line[512];
        snprintf(line, sizeof line,
                 "RANKLE=$RANKLE_BUILD/stand-in/rankle RANKLE_STAND_IN_GPUS=4 ci/run-shard "
                 "ci/%s.yaml 1/1 \"$run\" " A_CASE " --variant fixed --seeds 1 --repeat 1",
                 matrices[i].name);
        shell(state, 0, line);
        assert_rows(rk_test_path(state, "the run/shard-1-of-1.db").text,
                    "SELECT DISTINCT backend, device FROM cells WHERE verdict = 'pass' ORDER BY 1",
                    matrices[i].platforms);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RECIPE_TEST(a_green_night_is_reported_and_becomes_the_baseline),
        RECIPE_TEST(a_night_without_shards_is_not_given_an_older_run),
        RECIPE_TEST(a_lost_or_damaged_shard_is_red_and_cannot_be_accepted),
        RECIPE_TEST(shards_of_different_runs_are_red),
        RECIPE_TEST(a_shard_that_runs_again_replaces_its_first_attempt),
        RECIPE_TEST(a_regression_stays_red_until_it_is_accepted),
        RECIPE_TEST(the_baseline_is_the_latest_run_whatever_its_matrix),
        RECIPE_TEST(a_failed_cell_is_red_even_against_a_baseline_that_has_it),
        RECIPE_TEST(a_run_of_nothing_but_skips_is_red),
        RECIPE_TEST(missing_gpus_are_red_without_a_baseline),
        RECIPE_TEST(missing_mpi_is_red_without_a_baseline),
        RECIPE_TEST(a_need_is_found_however_the_matrix_spells_it),
        RECIPE_TEST(the_arguments_decide_the_needs_too),
        RECIPE_TEST(a_bad_matrix_gets_the_error_of_run),
        RECIPE_TEST(a_damaged_history_is_red),
        RECIPE_TEST(the_history_keeps_its_latest_runs),
        RECIPE_TEST(slurm_runs_an_array_and_then_judges_it),
        RECIPE_TEST(bad_usage_is_refused),
        RECIPE_TEST(the_three_matrices_load_and_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
