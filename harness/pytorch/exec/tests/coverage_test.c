// A verdict says which checks it rests on.
#include <string.h>

#include "harness/pytorch/exec/tests/scripted.h"

#define GAP(check, extent, reason)                                                                 \
    "{'is': 'gap', 'checks': ['" check "'], 'extent': '" extent "', 'reason': '" reason "'}"

static void the_headline_names_the_checks_that_applied(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 0, EXEC_COMMAND("--allow-unconfined", "--", "./job", "--job", "train"));
    assert_mentions(process.out,
                    "2 ranks: clean under collectives, replicas, reference, data and updates (");
    assert_null(strstr(process.out, "Not checked"));
    rk_test_run(&process, 0,
                EXEC_COMMAND("--", "./job", "--job", "train", GAP("replicas", "part", "a part"),
                             GAP("reference", "whole", "one; two"),
                             GAP("reference", "whole", "three")));
    assert_mentions(process.out, "clean under collectives, replicas (in part), data and updates (",
                    "Not checked  replicas: a part\n", "reference: one, two\n",
                    "reference: three\n");
    assert_rows(FOLDERS_DATABASE, "SELECT checked FROM cells",
                "collectives,replicas,reference,data,updates\ncollectives,replicas,data,updates");
}

static void a_check_does_not_apply_without_something_to_compare(void **state) {
    static const char *const samples[][3] = {
        {"./job --job rank $RANK 2", "",
         "collectives: no two ranks were seen to communicate; replicas: no optimizer took a step"},
        {"./job --job rank $RANK 2 sum 4", "\"collectives\"",
         "reference: no optimizer took a step"},
        {"[ $RANK = 1 ] || ./job --job train", "\"updates\"",
         "replicas: no two ranks were seen to update"},
        {"ALONE=0 ./job --job train", "\"collectives\", \"replicas\", \"data\", \"updates\"",
         "reference: no gradient was seen"},
        {"./job --job rank 0 1 sum 4 step 1", "", "does not take its rank and world size"},
    };
    rk_test_install_job(state);
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        rk_test_process process;
        rk_test_run(&process, 0,
                    EXEC_COMMAND("--json", "--allow-unconfined", "--", "sh", "-c", samples[i][0]));
        assert_mentions(process.out, rk_label_of("\"checked\": [%s]", samples[i][1]).text);
        assert_mentions(process.out, samples[i][2]);
    }
}

static void a_later_program_erases_no_finding(void **state) {
    static const char *const samples[][2] = {
        {"r sum 1$RANK step 1; r sum 4 step 1", "collective-mismatch"},
        {"r sum 4 step $RANK; r sum 4 step 1", "replica-divergence"},
        {"r sum 4 step 1; r sum 4 step $RANK", "in program 2, w differs"},
        {"r sum 4 step 1; r sum 5 step 2", "clean under collectives and replicas ("},
    };
    rk_test_install_job(state);
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        rk_test_process process;
        rk_test_run(&process, i < 3,
                    EXEC_COMMAND("--", "sh", "-c",
                                 "r() { ./job --job rank $RANK 2 \"$@\"; }; eval \"$0\"",
                                 samples[i][0]));
        assert_mentions(process.out, samples[i][1]);
    }
}

static void a_rank_without_a_probe_is_named(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 0,
                EXEC_COMMAND("--world=3", "--", "sh", "-c", "[ $RANK = 1 ] || ./job --job train"));
    assert_mentions(
        process.out,
        "collectives (in part), replicas (in part), data (in part) and updates (in part)",
        "the probe saw nothing of rank 1", "reference: not every rank has an optimizer");
}

static void a_check_that_must_apply_and_does_not_exits_3(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
#define JOB "--", "./job", "--job", "train", GAP("reference", "lost", "the probe failed")
    rk_test_run(&process, 0, EXEC_COMMAND("--must-check", "replicas, collectives", JOB));
    rk_test_run(&process, 3, EXEC_COMMAND("--must-check", "replicas,reference", JOB));
    assert_mentions(process.out, "2 ranks: reference must apply, and did not", "the probe failed");
    assert_rows(FOLDERS_DATABASE, "SELECT verdict, reason FROM cells WHERE run_id = 2",
                "error|reference must apply, and did not (reference: the probe failed)");
    rk_test_run(
        &process, 1,
        EXEC_COMMAND("--must-check=replicas", "--world=1,2", "--", "sh", "-c", "exit $RANK"));
    assert_mentions(process.out, "replicas must apply", "2 ranks: error",
                    "--must-check replicas --");
}

static void a_case_with_such_a_check_is_an_error(void **state) {
    static const char text[] =
        "summary: x\ncommand: ['true']\nworlds: [2]\nmust_check: [replicas]\n";
    rk_test_write_file(rk_test_path(state, "idle.yaml").text, text, strlen(text));
    rk_test_process process;
    rk_test_run(&process, 1, (rk_test_command){WORDS("run", "--cases", "."), .folder = *state});
    assert_rows(FOLDERS_DATABASE, "SELECT verdict, reason FROM cells",
                "error|replicas must apply, and did not (replicas: the probe saw no PyTorch job "
                "(it is not loaded if the command replaces PYTHONPATH))");
}

static void a_check_that_no_longer_applies_is_a_regression(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 0, EXEC_COMMAND("--", "./job", "--job", "train"));
    rk_test_run(&process, 0,
                EXEC_COMMAND("--", "./job", "--job", "train", GAP("replicas", "lost", "it broke")));
    rk_test_run(&process, 1,
                (rk_test_command){WORDS("report", "--baseline", "previous"), .folder = *state});
    assert_mentions(process.out, "replicas", "it broke");
}

static void what_no_probe_would_send_is_an_error_of_the_cell(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 1,
                EXEC_COMMAND("--world=1", "--", "./job", "--job", "train", "{'is': 'x'}"));
    assert_mentions(process.out, "could not be run", "rank 0: a message of the probe's is damaged");
    rk_test_run(&process, 1,
                EXEC_COMMAND("--", "./job", "--job", "{'is': 'hello', 'protocol': 7}"));
    assert_mentions(process.out, "could not be run", "version 7 of the protocol");
}

int main(int count, char **arguments) {
    (void)count;
    rk_test_act_as_job(arguments);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_headline_names_the_checks_that_applied),
        FOLDER_TEST(a_check_does_not_apply_without_something_to_compare),
        FOLDER_TEST(a_later_program_erases_no_finding),
        FOLDER_TEST(a_rank_without_a_probe_is_named),
        FOLDER_TEST(a_check_that_must_apply_and_does_not_exits_3),
        FOLDER_TEST(a_case_with_such_a_check_is_an_error),
        FOLDER_TEST(a_check_that_no_longer_applies_is_a_regression),
        FOLDER_TEST(what_no_probe_would_send_is_an_error_of_the_cell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
