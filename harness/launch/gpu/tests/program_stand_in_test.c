// The program on machines with no GPU, few, many, or one that fails.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/launch/gpu/gpu_list.h"
#include "harness/tests/cells.h"
#include "harness/tests/program.h"

#define DATABASE rk_test_path(state, "rankle.db").text
#define LOG rk_test_path(state, "log").text
#define SYNCBN "syncbn-gathers-on-default-group"
#define MLP "workloads/mlp/workload.yaml"

// With the test's own database and log, and more variables: one, or several from VARIABLES.
#define VARIABLES(...) __VA_ARGS__
#define RUN_WITH(variable, status, ...)                                                            \
    rk_test_run(&process, status,                                                                  \
                (rk_test_command){WORDS(__VA_ARGS__), .folder = *state,                            \
                                  .variables = WORDS(                                              \
                                      variable, rk_label_of("RANKLE_STAND_IN_LOG=%s", LOG).text)})

// What the processes did, without their ids: a line for each, in sorted order. It empties the log.
static rk_test_rows logged(void **state, const char *deed) {
    char command[512];
    snprintf(command, sizeof command,
             "awk '$2 == \"%s\" { did[$1] = did[$1] \" \" $3 } END { for (id in did) print \"%s\" "
             "did[id] }' '%s' | sort",
             deed, deed, LOG);
    rk_test_rows rows = {""};
    FILE *output = popen(command, "r");
    assert_non_null(output);
    rows.text[fread(rows.text, 1, sizeof rows.text - 1, output)] = '\0';
    assert_int_equal(pclose(output), 0);
    remove(LOG);
    return rows;
}

static void without_a_gpu_it_exits_3_with_the_cause_and_runs_nothing(void **state) {
    static const struct {
        const char *variable, *cause;
    } machines[] = {
        {"RANKLE_STAND_IN_GPUS=no-driver", "there is no NVIDIA driver"},
        {"RANKLE_STAND_IN_GPUS=0", "an NVIDIA driver, but no GPU"},
        {"CUDA_VISIBLE_DEVICES=", "no GPU within CUDA_VISIBLE_DEVICES=''"},
    };
    rk_test_process process;
    for (int i = 0; i < RK_LENGTH(machines); i++) {
        RUN_WITH(machines[i].variable, 3, "run", "--device=cuda");
        assert_mentions(process.err, machines[i].cause);
        RUN_WITH(machines[i].variable, 3, "repro", SYNCBN, "--backend=nccl");
        assert_mentions(process.err, machines[i].cause);
        assert_string_equal(process.out, "");
        RUN_WITH(machines[i].variable, 0, "doctor", "--json");
        assert_mentions(process.out, "\"nccl\", \"works\": false", "\"cuda\", \"works\": false",
                        machines[i].cause);
    }
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 3, "run", "--device=cuda", "--gpus=1-2");
    assert_mentions(process.err, "--gpus names GPU 2, but CUDA sees 2 GPUs");
    assert_int_not_equal(access(DATABASE, F_OK), 0);
}

static void a_run_is_stored_with_its_gpus_and_marked_as_a_stand_in(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_GPUS=4", 0, "run", SYNCBN, "--backend=nccl", "--topology=dp=2",
             "--gpus=0-2");
    assert_mentions(process.err, "warning: this build runs on stand-ins");
    assert_mentions(process.out, "2 pass, 0 fail on stand-ins for GPUs");
    assert_rows(DATABASE,
                "SELECT DISTINCT backend, device FROM results; "
                "SELECT value FROM environment WHERE name IN ('gpu', 'gpu_count') ORDER BY name; "
                "SELECT name FROM environment WHERE name IN ('cuda', 'driver', 'nccl') AND value "
                "GLOB '*[0-9].[0-9]*'",
                "nccl|cuda-stand-in\nstand-in\n3\ncuda\ndriver\nnccl");
    assert_string_equal(logged(state, "destroy").text, "destroy \ndestroy \n");
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "doctor");
    assert_mentions(process.out, "nccl    works: NCCL 2.", "(stand-in)", "cuda    works: CUDA ",
                    "2 x stand-in");
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "repro", SYNCBN, "--device=cuda", "--gpus=1");
    assert_mentions(process.out, "--seed 0 --device cuda --gpus 1\n");
}

static void with_too_few_gpus_nccl_skips_and_the_others_share(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "run", SYNCBN, "--backend=nccl", "--topology=dp=2",
             "--topology=dp=4,bn=2");
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "run", SYNCBN, "--backend=mpi", "--device=cuda",
             "--topology=dp=4,bn=2");
    RUN_WITH("RANKLE_STAND_IN_GPUS=1", 0, "run", SYNCBN, "--device=cuda", "--topology=dp=4,bn=2");
    RUN_WITH("RANKLE_STAND_IN_GPUS=3", 3, "run", "replica-reads-*", "--backend=nccl",
             "--topology=dp=2,dev=2");
    assert_rows(
        DATABASE,
        "SELECT DISTINCT backend, topology, verdict, reason FROM cells ORDER BY run_id, topology",
        "nccl|dp=2|pass|NULL\n"
        "nccl|dp=4,bn=2|skip|nccl needs 4 GPUs for this topology, and has 2; add --share-gpus\n"
        "mpi|dp=4,bn=2|pass|NULL\n"
        "sim|dp=4,bn=2|pass|NULL\n"
        "nccl|dp=2,dev=2|skip|nccl needs 4 GPUs for this topology, and has 3; add --share-gpus");
    RANKLE(&process, 3, "train", MLP, "--backend=nccl", "--topology=dp=3", "--gpus=0", "--out",
           rk_test_path(state, "out").text);
    assert_mentions(process.err, "nccl needs 3 GPUs for this topology, and has 1");
}

static void shared_gpus_run_every_topology_and_mark_the_cells_that_share(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "run", SYNCBN, "--backend=nccl", "--share-gpus",
             "--topology=dp=2", "--topology=dp=5,bn=2", "--variant=fixed", "--json");
    assert_int_equal(rk_test_occurrences(process.out, "\"shared_gpus\": true"), 1);
    assert_rows(DATABASE, "SELECT topology, verdict, shared_gpus FROM cells ORDER BY 1",
                "dp=2|pass|0\ndp=5,bn=2|pass|1");
    rk_test_rows hosts = logged(state, "host");
    assert_int_equal(rk_test_occurrences(hosts.text, "\n"), 3); // the first two ranks claim none
    assert_mentions(hosts.text, "host rankle-1-", "\nhost rankle-1-", "\nhost rankle-2-");
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "report");
    assert_mentions(process.out, "1 of the cells ran on shared GPUs");

    RUN_WITH("RANKLE_STAND_IN_GPUS=4", 0, "run", "replica-reads-*", "--backend=nccl",
             "--share-gpus", "--topology=dp=4,dev=2", "--topology=dp=5,dev=4", "--fail-on-skip");
    RUN_WITH("RANKLE_STAND_IN_GPUS=1", 0, "repro", SYNCBN, "--backend=nccl", "--share-gpus");
    assert_mentions(process.out, "--backend nccl --share-gpus\n");
    RUN_WITH("RANKLE_STAND_IN_GPUS=1", 0, "doctor", "--share-gpus");
    assert_mentions(process.out, "nccl    works");
    RUN_WITH("RANKLE_STAND_IN_GPUS=1", 2, "run", SYNCBN, "--share-gpus");
    assert_mentions(process.err, "--share-gpus needs --backend nccl");
}

static void nccl_may_share_in_its_own_way_if_it_has_one(void **state) {
    static const char *const versions[] = {"RANKLE_STAND_IN_NCCL=22907",
                                           "RANKLE_STAND_IN_NCCL=23003"};
    rk_test_process process;
    for (int is_new = 0; is_new < 2; is_new++) {
        RUN_WITH(
            VARIABLES(versions[is_new], "RANKLE_STAND_IN_GPUS=1", "NCCL_MULTI_RANK_GPU_ENABLE=1"),
            0, "run", SYNCBN, "--backend=nccl", "--share-gpus", "--topology=dp=2");
        assert_int_equal(rk_test_occurrences(logged(state, "host").text, "\n"), !is_new);
    }
}

static void gpus_in_exclusive_mode_pass_from_rank_to_rank_but_are_not_shared(void **state) {
    rk_label exclusive = rk_label_of("RANKLE_STAND_IN_EXCLUSIVE=%s", (const char *)*state);
    rk_test_process process;
    RUN_WITH(exclusive.text, 0, "run", "replica-reads-*", "--backend=nccl", "--topology=dp=4",
             "--topology=dp=2,dev=2", "--topology=dp=3", "--gpus=0-3", "--fail-on-skip");
    RUN_WITH(exclusive.text, 3, "run", SYNCBN, "--backend=nccl", "--topology=dp=2", "--gpus=0",
             "--share-gpus");
    assert_mentions(process.err, "a GPU in exclusive mode serves one process");
}

// The stand-ins' library takes the place of NVIDIA's, and a script that of Python.
static void the_plugins_find_the_libraries_that_pip_installed(void **state) {
    char script[1024];
    snprintf(script, sizeof script,
             "set -e; from=$RANKLE_BUILD; cd '%s'; mkdir -p bin 'site [1]/nvidia/cu13/lib'\n"
             "cp \"$from/rankle\" \"$from\"/rankle-*.so .\n"
             "cp \"$from/libstand-in.so\" 'site [1]/nvidia/cu13/lib'\n"
             "printf '#!/bin/sh\\necho /nowhere; echo \"%%s\"\\n' \"$PWD/site [1]\" >bin/python3\n"
             "chmod +x bin/python3",
             (const char *)*state);
    assert_int_equal(system(script), 0);
    rk_label program = rk_test_path(state, "rankle");
    rk_test_command command = {WORDS("run", SYNCBN, "--backend=nccl", "--topology=dp=2"),
                               .program = program.text, .folder = *state};
    rk_test_process process;
    rk_test_run(&process, 3, command);
    assert_mentions(process.err, "libstand-in.so: cannot open", "a python3 that has them on PATH");
    rk_path path = rk_path_of("PATH=%s/bin:%s", (const char *)*state, getenv("PATH"));
    command.variables = WORDS(path.text);
    rk_test_run(&process, 0, command);
}

static void ranks_and_replicas_take_the_chosen_gpus_by_local_rank(void **state) {
    rk_test_process process;
    RUN_WITH("CUDA_VISIBLE_DEVICES=7,6,5,4,3", 0, "run", "replica-reads-*", "--backend=nccl",
             "--topology=dp=2,dev=2", "--gpus=1-4");
    assert_string_equal(logged(state, "gpu").text, "gpu 4 3\ngpu 6 5\n");
}

static void concurrent_cells_get_separate_gpus_and_the_supervisor_none(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_GPUS=5", 0, "run", SYNCBN, "--device=cuda", "-j2");
    assert_string_equal(logged(state, "gpu").text, "gpu 0 1 2\ngpu 3 4\n");
    RUN_WITH("RANKLE_STAND_IN_GPUS=5", 0, "run", SYNCBN, "--backend=nccl", "--topology=dp=2",
             "--seeds=3", "-j4");
    assert_mentions(process.err, "running 2 cells at once, not 4");
    assert_string_equal(logged(state, "gpu").text, "gpu 0\ngpu 1\ngpu 3\ngpu 4\n");
}

static void a_gpu_fault_costs_one_cell_and_its_processes(void **state) {
    rk_test_process process;
    static const char *const backends[] = {"sim", "mpi", "nccl"};
    for (int i = 0; i < RK_LENGTH(backends); i++) {
        RUN_WITH("RANKLE_STAND_IN_FAULT=launch:2000", 1, "run", SYNCBN, "--device=cuda",
                 "--backend", backends[i], "--topology=dp=2", "--variant=fixed", "--seeds=12",
                 "-j1");
        assert_mentions(process.err, "] pass", "] error", "] pass");
    }
    assert_rows(DATABASE,
                "SELECT DISTINCT verdict, iif(message GLOB '*illegal*', 'illegal', message) FROM "
                "results ORDER BY 1",
                "error|illegal\npass|NULL");
}

#define SOME_NCCL_CELLS "run", SYNCBN, "--backend=nccl", "--topology=dp=2", "--variant=fixed", "-j1"

static void an_nccl_failure_is_an_error_even_if_aborting_blocks(void **state) {
    static const char *const faults[] = {"RANKLE_STAND_IN_FAULT=nccl:100",
                                         "RANKLE_STAND_IN_FAULT=wedge:100"};
    rk_test_process process;
    for (int i = 0; i < RK_LENGTH(faults); i++) {
        RUN_WITH(faults[i], 1, SOME_NCCL_CELLS, "--seeds=10", "--timeout=9999");
        assert_mentions(process.err, "] pass", "] error", "] pass");
        assert_mentions(logged(state, "abort").text, "abort");
    }
    assert_rows(DATABASE,
                "SELECT DISTINCT verdict, message GLOB '*NCCL failed*' FROM results ORDER BY 1",
                "error|1\npass|NULL");
}

static void a_stuck_gpu_is_told_from_a_busy_rank(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_FAULT=hang:10", 1, SOME_NCCL_CELLS, "--timeout=2");
    assert_rows(DATABASE,
                "SELECT finding_kind, message GLOB '*still waiting*a GPU is stuck*' FROM results",
                "timeout|1");
}

static void making_a_communicator_counts_toward_no_limit(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_FAULT=slow:4000", 0, SOME_NCCL_CELLS, "--timeout=3");
    assert_rows(DATABASE, "SELECT verdict, seconds BETWEEN 0 AND 4 FROM results", "pass|1");
}

// The cell has several kinds of operation, and each is slow the first time.
static void connecting_in_later_operations_counts_toward_no_limit(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_FAULT=connect:1500", 0, SOME_NCCL_CELLS, "--timeout=2");
    assert_rows(DATABASE, "SELECT verdict, seconds BETWEEN 0 AND 2 FROM results", "pass|1");
}

static void a_hang_under_nccl_is_named_at_once_and_spoils_nothing(void **state) {
    rk_test_process process;
    RUN_WITH("RANKLE_STAND_IN_GPUS=2", 0, "run", "pipeline-receive-before-drain", "--backend=nccl",
             "--topology=pp=2", "--seeds=3", "--timeout=9999");
    assert_int_equal(rk_test_occurrences(process.err, "deadlock"), 3);
    assert_string_equal(logged(state, "init").text, "init 2\ninit 2\n");
}

static void a_list_of_gpus_is_read_strictly(void **state) {
    (void)state;
    rk_gpu_list list;
    rk_error error;
    assert_int_equal(rk_parse_gpu_list(" 7, 0 - 2 ,63", &list, &error), RK_OK);
    assert_string_equal(rk_format_gpu_list(&list).text, "7,0,1,2,63");
    assert_int_equal(rk_parse_gpu_list("0-63", &list, &error), RK_OK);
    assert_mentions(rk_format_gpu_list(&list).text, "0,1,", ",62,63");
    static const char *const bad[] = {"",
                                      "0,",
                                      ",0",
                                      "-1",
                                      "3-1",
                                      "0-",
                                      "64",
                                      "1 2",
                                      "0x1",
                                      "0-1-2",
                                      "99999999999999999999",
                                      "GPU-8f",
                                      "0-2,1"};
    for (int i = 0; i < RK_LENGTH(bad); i++)
        assert_int_equal(rk_parse_gpu_list(bad[i], &list, &error), RK_INVALID);
}

static void every_share_of_a_long_test_gets_its_turn_among_commits(void **state) {
    (void)state;
    unsigned taken = 0;
    for (int commit = 0; commit < 40; commit++)
        taken |= 1U << (rk_test_share_at(rk_label_of("%012x", commit).text, 6).number - 1);
    assert_int_equal(taken, 077);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(without_a_gpu_it_exits_3_with_the_cause_and_runs_nothing),
        FOLDER_TEST(a_run_is_stored_with_its_gpus_and_marked_as_a_stand_in),
        FOLDER_TEST(with_too_few_gpus_nccl_skips_and_the_others_share),
        FOLDER_TEST(shared_gpus_run_every_topology_and_mark_the_cells_that_share),
        FOLDER_TEST(nccl_may_share_in_its_own_way_if_it_has_one),
        FOLDER_TEST(gpus_in_exclusive_mode_pass_from_rank_to_rank_but_are_not_shared),
        FOLDER_TEST(the_plugins_find_the_libraries_that_pip_installed),
        FOLDER_TEST(ranks_and_replicas_take_the_chosen_gpus_by_local_rank),
        FOLDER_TEST(concurrent_cells_get_separate_gpus_and_the_supervisor_none),
        FOLDER_TEST(a_gpu_fault_costs_one_cell_and_its_processes),
        FOLDER_TEST(an_nccl_failure_is_an_error_even_if_aborting_blocks),
        FOLDER_TEST(a_stuck_gpu_is_told_from_a_busy_rank),
        FOLDER_TEST(making_a_communicator_counts_toward_no_limit),
        FOLDER_TEST(connecting_in_later_operations_counts_toward_no_limit),
        FOLDER_TEST(a_hang_under_nccl_is_named_at_once_and_spoils_nothing),
        cmocka_unit_test(a_list_of_gpus_is_read_strictly),
        cmocka_unit_test(every_share_of_a_long_test_gets_its_turn_among_commits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
