// `run --matrix`, `--failed`, `--repeat` and `--fail-on-skip`.
#include <string.h>
#include <unistd.h>

#include "harness/tests/program.h"

#define LAST_RUN "FROM results WHERE run_id = (SELECT max(id) FROM runs)"

static void write_matrix(void **state, const char *text) {
    rk_test_write_file(rk_test_path(state, "m.yaml").text, text, strlen(text));
}

static void axes_multiply_includes_inherit_and_excludes_take_from_both(void **state) {
    rk_test_process process;
    write_matrix(state, "cases: chatters\n"
                        "variants: [fixed]\n"
                        "seeds: 2\n"
                        "topologies: ['dp=2,accum=2']\n"
                        "axes: {dp: [1, 2], accum: [1, 2]}\n"
                        "include:\n"
                        "  - {topologies: own, seeds: [7, 1], variants: [faulty, fixed]}\n"
                        "  - {cases: [crashes], backends: [sim, mpi], axes: {dp: 2}, seeds: 1}\n"
                        "exclude:\n"
                        "  - axes: {dp: 1, accum: 2}\n"
                        "  - {topologies: dp=1, variants: faulty}\n"
                        "  - {cases: 'cr*', backends: sim}\n");
    TROUBLES_IN_FOLDER(0, "run", "--matrix=m.yaml");
    assert_mentions(process.out, "== sim on cpu", "chatters", "== mpi on cpu", "crashes",
                    "11 cells: 11 pass");
    const char *cells = "SELECT case_name, variant, topology, backend, group_concat(seed, ' ') "
                        "FROM (SELECT * " LAST_RUN " ORDER BY seed) GROUP BY 1, 2, 3, 4";
    assert_rows(FOLDERS_DATABASE, cells,
                "chatters|faulty|dp=2|sim|1 7\n"
                "chatters|fixed|dp=1|sim|0 1 7\n"
                "chatters|fixed|dp=2|sim|0 1 7\n"
                "chatters|fixed|dp=2,accum=2|sim|0 1\n"
                "crashes|fixed|dp=2|mpi|0");
    TROUBLES_IN_FOLDER(0, "run", "chat*", "--matrix=m.yaml", "--variant=faulty", "--backend=mpi",
                       "--seed=3");
    assert_rows(FOLDERS_DATABASE, cells, "chatters|faulty|dp=2|mpi|3");
    TROUBLES_IN_FOLDER(0, "run", "--matrix=m.yaml", "--backend=sim");
    assert_mentions(process.out, "10 cells: 10 pass");
    TROUBLES_IN_FOLDER(3, "run", "spins", "--matrix=m.yaml");
    assert_mentions(process.err, "no cell ran");
}

static void an_exclusion_can_go_by_the_devices_of_all_ranks(void **state) {
    rk_test_process process;
    write_matrix(state,
                 "cases: chatters\n"
                 "variants: fixed\n"
                 "topologies: [dp=2, dp=3, 'dp=2,dev=2', 'dp=2,cp=2', 'fault=kill,restart=3']\n"
                 "exclude: {gpus_over: 2}\n");
    TROUBLES_IN_FOLDER(0, "run", "--matrix=m.yaml");
    assert_rows(FOLDERS_DATABASE, "SELECT topology " LAST_RUN, "dp=2");
}

static void a_bad_matrix_is_refused_with_its_line_and_nothing_is_stored(void **state) {
    static const struct {
        const char *text, *place, *cause;
    } table[] = {
        {"cases: chatters\nseed: 2\n", "m.yaml:2", "did you mean 'seeds'?"},
        {"include:\n  - cases: chatters\n    repeat: 2\n", "m.yaml:3",
         "'repeat' is no key of an include"},
        {"exclude:\n  - seeds: 2\n", "m.yaml:2", "no key of an exclude"},
        {"exclude:\n  - gpus_over: 0\n", "m.yaml:2", "gpus_over"},
        {"exclude:\n  - {}\n", "m.yaml:2", "is empty"},
        {"exclude:\n  - topologies: own\n", "m.yaml:2", "key=value"},
        {"exclude:\n  - axes: {dp: two}\n", "m.yaml:2", "dp must be"},
        {"axes:\n  dp: [1]\n  acum: [2]\n", "m.yaml:3", "did you mean 'accum'?"},
        {"axes:\n  dp:\n    - 1\n    - 0\n", "m.yaml:4", "dp must be"},
        {"axes:\n  dp: 1, 2\n", "m.yaml:2", "a list is written [1, 2]"},
        {"axes: {dp: 512, pp: 512}\n", "m.yaml:1", "262144 ranks"},
        {"axes: {}\n", "m.yaml:1", "is empty"},
        {"cases:\n  - chatters\n  - chaters\n", "m.yaml:3", "the nearest is 'chatters'"},
        {"cases: []\n", "m.yaml:1", "an empty list"},
        {"topologies: [dp=2,pp=2]\n", "m.yaml:1", "put quotes around each"},
        {"backends: [gloo]\n", "m.yaml:1", "choose from: sim, mpi, nccl"},
        {"backends: [sim, nccl]\ndevices: cpu\n", "m.yaml:1", "needs the device cuda"},
        {"seeds: 0\n", "m.yaml:1", "a whole number from 1"},
        {"seeds: 2000000\n", "m.yaml:1", "from 1 to 1000000"},
        {"repeat: 99999\n", "m.yaml:1", "from 1 to 10000"},
        {"axes: {dp: [010]}\n", "m.yaml:1", "leading zero"},
        {"seeds: &ten [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]\ninclude:\n- backends: [sim, sim]\n"
         "  axes: {dp: *ten, pp: *ten, dev: *ten, accum: *ten}\n",
         "m.yaml:3", "more combinations than the limit"},
        {"exclude:\n- axes: {dp: &ten [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], pp: *ten, tp: *ten, dev: "
         "*ten}\n"
         "- topologies: dp=11\n",
         "m.yaml:3", "more topologies are excluded"},
        {"{seeds: 1000000, repeat: 10000}", "cells of 10000 samples", "limit of 1000000000"},
        {"- chatters\n", "m.yaml:1", "must be a mapping"},
    };
    rk_test_process process;
    for (int i = 0; i < RK_LENGTH(table); i++) {
        write_matrix(state, table[i].text);
        TROUBLES_IN_FOLDER(2, "run", "--matrix", "m.yaml");
        assert_mentions(process.err, table[i].place, table[i].cause);
    }
    TROUBLES_IN_FOLDER(2, "run", "--matrix=m.yaml", "--topology=dp=2");
    assert_mentions(process.err, "cannot go with --topology");
    assert_int_not_equal(access(FOLDERS_DATABASE, F_OK), 0);
}

static void values_may_have_any_usual_spelling(void **state) {
    rk_test_process process;
    write_matrix(state, "{Cases: chatters, variants: Fixed, backends: SIM, axes: {DP: [2.0, '2'], "
                        "sp: false, batch: 1_024}}");
    TROUBLES_IN_FOLDER(0, "run", "--matrix=m.yaml");
    assert_rows(FOLDERS_DATABASE, "SELECT variant, backend, topology FROM results",
                "fixed|sim|dp=2,batch=1024");
}

static void a_platform_that_is_lacking_is_skipped_unless_skips_must_fail(void **state) {
    rk_test_process process;
    write_matrix(state, "{cases: chatters, topologies: dp=2, variants: fixed, backends: [sim, "
                        "nccl], devices: [cpu, cuda]}");
    rk_test_command command = {WORDS("run", "--matrix=m.yaml"), .test_cases = true,
                               .folder = *state, .variables = WORDS("CUDA_VISIBLE_DEVICES=")};
    const char *cells =
        "SELECT backend, device, verdict, message GLOB '*cuda device*' " LAST_RUN " ORDER BY 1, 2";
    rk_test_run(&process, 0, command);
    assert_rows(FOLDERS_DATABASE, cells, "nccl|cuda|skip|1\nsim|cpu|pass|NULL\nsim|cuda|skip|1");
    command.arguments = WORDS("run", "--matrix=m.yaml", "--fail-on-skip");
    rk_test_run(&process, 1, command);
    assert_rows(FOLDERS_DATABASE, cells, "nccl|cuda|fail|1\nsim|cpu|pass|NULL\nsim|cuda|fail|1");
    command.arguments = WORDS("run", "--matrix=m.yaml", "--backend=nccl");
    rk_test_run(&process, 3, command);
    assert_rows(FOLDERS_DATABASE, "SELECT count(*) FROM runs", "2");
    TROUBLES_IN_FOLDER(1, "run", "chatters", "--topology=pp=2", "--fail-on-skip");
    assert_mentions(process.out, "--fail-on-skip forbids: no pipelines here");
}

static void failed_reruns_just_the_last_runs_failures(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(2, "run", "--failed");
    assert_mentions(process.err, "rankle.db", "No such file");
    write_matrix(state,
                 "{cases: [chatters, mispredicts], seeds: [4, 9], include: {cases: "
                 "lacks-a-reference, backends: mpi, topologies: dp=1, variants: fixed, seeds: 1}}");
    TROUBLES_IN_FOLDER(1, "run", "--matrix=m.yaml");
    TROUBLES_IN_FOLDER(1, "run", "--failed");
    assert_rows(FOLDERS_DATABASE,
                "SELECT case_name, variant, topology, backend, seed " LAST_RUN " ORDER BY 1, 5",
                "lacks-a-reference|fixed|dp=1|mpi|0\nmispredicts|faulty|dp=2|sim|4\nmispredicts|"
                "faulty|dp=2|sim|9");
    TROUBLES_IN_FOLDER(2, "run", "--failed", "--seeds=2");
    assert_mentions(process.err, "cannot go with --seeds");
    TROUBLES_IN_FOLDER(0, "run", "chatters");
    TROUBLES_IN_FOLDER(3, "run", "--failed");
    assert_mentions(process.err, "no cell ran: run 3 has no failure");
}

static void repeat_keeps_every_sample_and_tells_a_flaky_cell(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(1, "run", "wavers", "mispredicts", "--topology=dp=2", "--variant=faulty",
                       "--repeat=4", "-j1");
    assert_mentions(process.out, "Flaky (1)\n  wavers faulty dp=2",
                    "2 of 4 samples passed; expected error", "8 samples: 2 pass, 6 fail");
    assert_rows(FOLDERS_DATABASE,
                "SELECT sample, verdict FROM results WHERE case_name = 'wavers' ORDER BY 1",
                "1|pass\n2|fail\n3|pass\n4|fail");
    TROUBLES_IN_FOLDER(1, "report");
    assert_mentions(process.out, "2 cells: 0 pass, 1 fail, 1 flaky", "Failing (1)\n  mispredicts",
                    "Flaky (1)\n  wavers");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(axes_multiply_includes_inherit_and_excludes_take_from_both),
        FOLDER_TEST(an_exclusion_can_go_by_the_devices_of_all_ranks),
        FOLDER_TEST(a_bad_matrix_is_refused_with_its_line_and_nothing_is_stored),
        FOLDER_TEST(values_may_have_any_usual_spelling),
        FOLDER_TEST(a_platform_that_is_lacking_is_skipped_unless_skips_must_fail),
        FOLDER_TEST(failed_reruns_just_the_last_runs_failures),
        FOLDER_TEST(repeat_keeps_every_sample_and_tells_a_flaky_cell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
