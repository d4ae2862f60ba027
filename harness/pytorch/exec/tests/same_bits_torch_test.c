// The user's own run leaves the same files, byte for byte, with and without Rankle. The job's files
// hold its weights, gradients, optimizer state, losses and the states of its generators.
#include <sys/stat.h>

#include "harness/pytorch/exec/tests/jobs.h"

#define SCRIPT "saves_all_state.py"

static rk_label new_folder(void **state, const char *name) {
    rk_label folder = rk_test_path(state, name);
    assert_int_equal(mkdir(folder.text, 0700), 0);
    return folder;
}

static void run_bare(void **state, const char *parallelism) {
    static const char two_ranks[] =
        "export WORLD_SIZE=2 GLOO_SOCKET_IFNAME=lo INIT_METHOD=\"file://$PWD/../store\"; "
        "RANK=1 python3 \"$@\" & RANK=0 python3 \"$@\" && wait $!";
    rk_test_process process;
    rk_test_run(
        &process, 0,
        (rk_test_command){WORDS("-c", two_ranks, "sh", rk_test_job_path(SCRIPT).text, parallelism),
                          .program = "/bin/sh", .folder = new_folder(state, "bare").text,
                          .variables = WORDS("OMP_NUM_THREADS=1")});
}

// Naming the checks makes sure that their hooks were in place, and that the extra runs were made.
static void run_checked(void **state, const char *parallelism, const char *checks,
                        const char *option) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("exec", option, "--must-check", checks, "--timeout=100",
                                        "--logs=../logs", "--db=../rankle.db", "--", "python3",
                                        rk_test_job_path(SCRIPT).text, parallelism),
                                  .folder = new_folder(state, "checked").text,
                                  .variables = WORDS("OMP_NUM_THREADS=1")});
}

static void assert_same_files(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("-c", "diff -rs bare checked"), .program = "/bin/sh",
                                  .folder = *state});
    enum { EPOCHS = 3, RANKS = 2 };
    assert_int_equal(rk_test_occurrences(process.out, ".pt and checked/epoch-"), EPOCHS * RANKS);
}

static void under_ddp(void **state) {
    run_bare(state, "ddp");
    run_checked(state, "ddp", "collectives,replicas,reference,data,updates", "--world=2");
    assert_same_files(state);
}

static void under_fsdp2(void **state) {
    run_bare(state, "fsdp2");
    run_checked(state, "fsdp2", "collectives,reference,data,updates", "--warm");
    assert_same_files(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(under_ddp), FOLDER_TEST(under_fsdp2)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
