// However a job or Rankle ends, no process and no temporary file remains.
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/pytorch/exec/tests/scripted.h"

// Leaves a process that has its own session, no parent and an empty environment, with a file as
// the OpenMP runtime makes, and then goes on
// with its argument.
static const char leave_daemon[] =
    "(setsid env -i sh -c 'touch /dev/shm/__KMP_REGISTERED_LIB_$$_$(id -u); echo $$ >new; mv new "
    "daemon; exec sleep 1000' &);"
    "until [ -e daemon ]; do sleep 0.01; done; echo $PPID >new; mv new reaper; eval \"$0\"";

static pid_t await_process(void **state, const char *file) {
    for (int i = 0; i < 3000 && access(rk_test_path(state, file).text, F_OK) != 0; i++)
        poll(NULL, 0, 10);
    long process = strtol(rk_last_words_of(rk_test_path(state, file).text).text, NULL, 10);
    assert_true(process > 1);
    return (pid_t)process;
}

static void start(void **state, rk_test_process *process, const char *const *arguments) {
    rk_label folder = rk_test_path(state, "tmp");
    assert_int_equal(mkdir(folder.text, 0777), 0);
    rk_test_start(
        process, (rk_test_command){arguments, .folder = *state,
                                   .variables = WORDS(rk_label_of("TMPDIR=%s", folder.text).text)});
}

// The reaper holds Rankle's streams until it has cleaned up.
static void assert_nothing_remains(void **state, rk_test_process *process, int status) {
    rk_test_finish(process, status);
    pid_t daemon = await_process(state, "daemon");
    assert_int_equal(kill(daemon, 0), -1);
    assert_int_equal(
        access(rk_label_of("/dev/shm/__KMP_REGISTERED_LIB_%d_%u", daemon, getuid()).text, F_OK),
        -1);
    assert_int_equal(rmdir(rk_test_path(state, "tmp").text), 0);
    unlink(rk_test_path(state, "daemon").text);
    unlink(rk_test_path(state, "reaper").text);
}

static void after_the_job(void **state) {
    rk_test_process process;
    start(state, &process,
          WORDS("exec", "--world=1", "--", "sh", "-c", leave_daemon, "(sleep 1; touch backup) &"));
    assert_nothing_remains(state, &process, 0);
    assert_int_equal(access(rk_test_path(state, "backup").text, F_OK), 0);
    assert_mentions(process.err, "warning: killed what sh left running: sleep\n");
    start(state, &process,
          WORDS("exec", "--launcher", "--", "sh", "-c", leave_daemon, "kill -KILL $$"));
    assert_nothing_remains(state, &process, 1);
}

static void after_a_signal_to_rankles_whole_group(void **state) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGKILL};
    for (int i = 0; i < RK_LENGTH(signals); i++) {
        rk_test_process process;
        start(state, &process,
              WORDS("exec", i % 2 ? "--launcher" : "--world=1", "--", "sh", "-c", leave_daemon,
                    "sleep 1000"));
        await_process(state, "reaper");
        kill(-process.id, signals[i]);
        assert_nothing_remains(state, &process, -signals[i]);
    }
}

// As Python's resource tracker does.
static void a_process_that_ignores_sigterm_may_clean_up(void **state) {
    static const char script[] =
        "{ until [ -e lock ]; do sleep 0.01; done; echo $$ >new; mv new ready; exec sleep 1000; } |"
        "(trap '' TERM; touch lock; cat; rm lock; exec sleep 1000)";
    rk_test_process process;
    start(state, &process, WORDS("exec", "--world=1", "--", "sh", "-c", script));
    await_process(state, "ready");
    kill(process.id, SIGKILL);
    rk_test_finish(&process, -SIGKILL);
    assert_int_equal(access(rk_test_path(state, "lock").text, F_OK), -1);
}

static void after_the_reaper_is_killed(void **state) {
    rk_test_process process;
    start(state, &process,
          WORDS("exec", "--world=1", "--", "sh", "-c", leave_daemon, "sleep 1000"));
    pid_t reaper = await_process(state, "reaper");
    // No pattern that is meant for Rankle or the job fits it.
    assert_string_equal(rk_last_words_of(rk_label_of("/proc/%d/cmdline", reaper).text).text,
                        "job-reaper");
    kill(reaper, SIGKILL);
    assert_nothing_remains(state, &process, 3);
    assert_mentions(process.err, "has been killed");
}

static void after_sigkill_during_an_extra_run(void **state) {
    static const char script[] = "if [ $WORLD_SIZE = 2 ]; then exec ./job --job train; fi;"
                                 "mkdir -p a/b; chmod 0 a/b a; echo $$; exec sleep 1000";
    rk_test_install_job(state);
    rk_test_process process;
    start(state, &process, WORDS("exec", "--allow-unconfined", "--", "sh", "-c", script));
    rk_label output = rk_test_path(state, "rankle-logs/sh/world-2/reference/one-rank/rank-0.log");
    long rank = 0;
    for (int i = 0; i < 3000 && rank <= 1; i++, poll(NULL, 0, 10))
        rank = strtol(rk_last_words_of(output.text).text, NULL, 10);
    assert_true(rank > 1);
    kill(process.id, SIGKILL);
    rk_test_finish(&process, -SIGKILL);
    assert_int_equal(kill((pid_t)rank, 0), -1);
    assert_int_equal(rmdir(rk_test_path(state, "tmp").text), 0);
}

static void a_job_whose_replicas_differ_is_not_ended_while_it_saves(void **state) {
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_run(&process, 1,
                EXEC_COMMAND("--", "sh", "-c", "exec ./job --job rank $RANK 2 step $RANK obey"));
    assert_mentions(process.out, "replica-divergence");
    assert_string_equal(
        rk_last_words_of(rk_test_path(state, "rankle-logs/sh/world-2/rank-0.log").text).text,
        "saved");
}

int main(int count, char **arguments) {
    (void)count;
    rk_test_act_as_job(arguments);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(after_the_job),
        FOLDER_TEST(after_a_signal_to_rankles_whole_group),
        FOLDER_TEST(a_process_that_ignores_sigterm_may_clean_up),
        FOLDER_TEST(after_the_reaper_is_killed),
        FOLDER_TEST(after_sigkill_during_an_extra_run),
        FOLDER_TEST(a_job_whose_replicas_differ_is_not_ended_while_it_saves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
