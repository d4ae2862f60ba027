// Commands that start their own ranks.
#include <string.h>

#include "harness/pytorch/exec/tests/scripted.h"

// In the script, `r R N WORDS...` is rank R of N.
static void launch(void **state, rk_test_process *process, int status, const char *script) {
    rk_test_run(process, status,
                EXEC_COMMAND("--launcher", "--", "sh", "-c",
                             "r() { ./job --job rank \"$@\"; }; eval \"$0\"", script));
}

static void the_world_is_whatever_the_command_makes(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    launch(state, &process, 0,
           "[ -z \"$RANK$MASTER_PORT\" ] && for i in 0 1 2; do r $i 3 sum 4 step 1 & done; wait");
    assert_mentions(process.out, "3 ranks: clean under collectives and replicas (",
                    "reference: a command that starts its own ranks", "rankle-logs/sh/launcher");
    launch(state, &process, 1, "r 0 2 sum 4 step 1 & r 1 2 sum 4 step 2; wait");
    assert_mentions(process.out, "2 ranks: replica-divergence", "exec --launcher -- sh -c");
    launch(state, &process, 0, "true");
    assert_mentions(process.out, "The command: it ran, but no check applied");
    assert_rows(FOLDERS_DATABASE, "SELECT topology FROM results", "dp=3\ndp=2\ndp=1");
}

static void jobs_in_turn_are_checked_apart(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    launch(state, &process, 0,
           "for n in 1 2; do r 0 2 sum $n step $n & r 1 2 sum $n step $n; wait; done;"
           "r 0 2 sum 9 & r 1 2 sum 9; wait");
    assert_mentions(process.out, "clean under collectives and replicas (in part)",
                    "in another of the command's jobs, no optimizer took a step");
    launch(state, &process, 1,
           "r 0 2 sum 4 step 1 & r 1 2 sum 4 step 1; wait; for i in 0 1 2; do r $i 3 sum 1$i & "
           "done; wait");
    assert_mentions(process.out, "3 ranks: collective-mismatch");
}

static void a_failure_is_laid_at_its_cause(void **state) {
    static const char *const samples[][2] = {
        {"r 0 2 sum 4 exit 0 & r 1 2 sum 4 exit 0; wait; echo no upload; exit 4",
         "error in step 0|the command exited with status 4, after printing: no upload"},
        {"r 1 2 sum 4 die; r 0 2 sum 4 die; echo signal 9; exit 1", "crash|rank 1 vanished"},
        {"r 1 2 sum 4 exit 3; r 0 2 sum 4 die; exit 1", "error|rank 1: called sys.exit with: 3"},
        {"r 0 2 sum 4 exit 0; r 1 2 \"{'is': 'failure', 'message': 'KeyError: x'}\"",
         "error|rank 1: KeyError: x"},
        {"./job --job \"{'is': 'hello', 'protocol': 2}\" \"{'is': 'failure', 'message': 'no "
         "data'}\";"
         "r 0 2 die; exit 1",
         "error|one of its processes raised: no data"},
        {"r 0 2 die; printf '%s\\n' 'need --data' 'W elastic/api.py] Sending SIGTERM'"
         " 'E elastic/api.py] failed (exitcode: 2)' Traceback ChildFailedError; exit 1",
         "error|after printing: need --data"},
    };
    rk_test_install_job(state);
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        rk_test_process process;
        launch(state, &process, 1, samples[i][0]);
        const char *bar = strchr(samples[i][1], '|');
        assert_mentions(process.out,
                        rk_label_of("ranks: %.*s", (int)(bar - samples[i][1]), samples[i][1]).text,
                        bar + 1);
    }
}

static void a_command_may_try_again_after_a_failure(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    launch(state, &process, 0,
           "r 0 2 \"{'is': 'failure', 'message': 'out of memory'}\"; r 1 2; sleep 0.5;"
           "r 0 2 sum 4 step 1 & r 1 2 sum 4 step 1; wait");
    assert_mentions(process.out, "clean under collectives (in part)", "a rank failed, and the");
}

static void a_timeout_without_ranks_blames_none(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 1, EXEC_COMMAND("--launcher", "--timeout=0.3", "--", "sleep", "1000"));
    assert_mentions(process.out, "The command: timeout", "still running after 0.3 s",
                    "exec --launcher --timeout 0.3 -- sleep 1000");
}

static void without_the_option_the_user_is_told_of_it(void **state) {
    static const char script[] = "./job --job rank 0 2 & ./job --job rank 1 2; wait; sleep $0";
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 1, EXEC_COMMAND("--", "sh", "-c", script, "1000"));
    assert_mentions(process.out, "could not be run", "starts its own ranks", "--launcher");
    static const char twins[] =
        "./job --job rank $RANK 2 touch $RANK await never & until [ -e $RANK ]; do sleep 0.01; "
        "done;"
        "./job --job rank $RANK 2 \"{'is': 'post', 'is_setup': true}\"; wait";
    rk_test_run(&process, 1, EXEC_COMMAND("--", "sh", "-c", twins));
    assert_mentions(process.out, "could not be run", "starts its own ranks", "--launcher");
    rk_test_run(&process, 0, EXEC_COMMAND("--world=1", "--", "sh", "-c", script, "0"));
    assert_mentions(process.out, "no check applied", "starts its own ranks", "--launcher");
}

int main(int count, char **arguments) {
    (void)count;
    rk_test_act_as_job(arguments);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_world_is_whatever_the_command_makes),
        FOLDER_TEST(jobs_in_turn_are_checked_apart),
        FOLDER_TEST(a_failure_is_laid_at_its_cause),
        FOLDER_TEST(a_command_may_try_again_after_a_failure),
        FOLDER_TEST(a_timeout_without_ranks_blames_none),
        FOLDER_TEST(without_the_option_the_user_is_told_of_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
