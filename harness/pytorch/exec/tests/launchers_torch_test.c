// PyTorch jobs that start their own ranks.
#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/pytorch/exec/tests/jobs.h"

#define EXEC(status, ...)                                                                          \
    rk_test_run(&process, status,                                                                  \
                (rk_test_command){WORDS("exec", "--timeout=100", __VA_ARGS__), .folder = *state})
#define SPAWNS "--", "python3", rk_test_job_path("spawns.py").text
#define TORCHRUN "--", "sh", rk_test_job_path("torchrun.sh").text

// Its line of JSON, which unlike the text is not wrapped.
#define LAUNCH(status, ...) EXEC(status, "--launcher", "--json", __VA_ARGS__)

static void assert_clean(void **state, const rk_test_process *process) {
    assert_mentions(process->out, "\"dp=2\"",
                    "\"checked\": [\"collectives\", \"replicas\", \"data\", \"updates\"]",
                    "\"reference: a command that starts its own ranks cannot be run on one\"");
    assert_rows(FOLDERS_DATABASE, "SELECT topology, verdict FROM results", "dp=2|pass");
}

static void spawned_ranks_are_checked(void **state) {
    rk_test_process process;
    LAUNCH(0, SPAWNS, "spawn", "none");
    assert_clean(state, &process);
}

static void a_shell_scripts_torchrun_shows_a_bug_and_not_its_fix(void **state) {
    rk_test_process process;
    LAUNCH(0, TORCHRUN, "none");
    assert_clean(state, &process);
    assert_string_equal(
        rk_last_words_of(rk_test_path(state, "rankle-logs/torchrun.sh/launcher/output.log").text)
            .text,
        "torchrun has ended");
    LAUNCH(1, TORCHRUN, "bypasses-ddp");
    assert_mentions(process.out, "\"replica-divergence\"", "between rank 0 and rank 1",
                    "\"step\": 0");
}

static void two_jobs_in_turn_are_not_mixed_up(void **state) {
    rk_test_process process;
    LAUNCH(0, SPAWNS, "fork", "none", "none");
    assert_clean(state, &process);
}

static void a_bug_in_the_second_job_is_found(void **state) {
    rk_test_process process;
    LAUNCH(1, SPAWNS, "fork", "none", "bypasses-ddp");
    assert_mentions(process.out, "\"replica-divergence\"", "between rank 0 and rank 1",
                    "\"step\": 0");
}

static void an_exception_before_the_process_group_is_quoted(void **state) {
    rk_test_process process;
    LAUNCH(1, SPAWNS, "fork", "raises-early");
    assert_mentions(process.out, "\"error\"", "ValueError: a bad setting");
}

static void an_exception_in_training_has_its_rank_and_step(void **state) {
    rk_test_process process;
    LAUNCH(1, SPAWNS, "fork", "raises");
    assert_mentions(process.out, "\"error\"", "rank 1: ValueError: a bad row", "\"step\": 3",
                    "spawns.py:27");
}

static void a_segfault_is_blamed_on_its_rank(void **state) {
    rk_test_process process;
    LAUNCH(1, SPAWNS, "fork", "segfaults");
    assert_mentions(process.out, "\"crash\"", "rank 1 vanished", "SIGSEGV", "\"step\": 3");
}

static void a_deadlock_is_explained_with_both_sides(void **state) {
    rk_test_process process;
    LAUNCH(1, SPAWNS, "fork", "both-receive");
    assert_mentions(process.out, "\"deadlock\"", "rank 0 waits for rank 1 in receive",
                    "spawns.py:32", "rank 1 waits for rank 0 in receive", "\"step\": 3");
}

static void without_the_option_a_job_is_told_to_add_it(void **state) {
    static const char advice[] =
        "the command starts its own ranks, so check it with `rankle exec --launcher`";
    rk_test_process process;
    EXEC(1, "--json", SPAWNS, "fork", "none");
    assert_mentions(process.out, "\"verdict\": \"error\"", advice);
    EXEC(1, "--json", TORCHRUN, "none");
    assert_mentions(process.out, "\"verdict\": \"error\"", advice);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(spawned_ranks_are_checked),
        FOLDER_TEST(a_shell_scripts_torchrun_shows_a_bug_and_not_its_fix),
        FOLDER_TEST(two_jobs_in_turn_are_not_mixed_up),
        FOLDER_TEST(a_bug_in_the_second_job_is_found),
        FOLDER_TEST(an_exception_before_the_process_group_is_quoted),
        FOLDER_TEST(an_exception_in_training_has_its_rank_and_step),
        FOLDER_TEST(a_segfault_is_blamed_on_its_rank),
        FOLDER_TEST(a_deadlock_is_explained_with_both_sides),
        FOLDER_TEST(without_the_option_a_job_is_told_to_add_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
