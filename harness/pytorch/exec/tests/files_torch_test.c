// The extra runs of real PyTorch jobs are made, and leave the jobs' files alone.
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/pytorch/confinement/tests/restrictions.h"
#include "harness/pytorch/exec/tests/jobs.h"

#define ONE_RANK "world-2/reference/one-rank"
#define ALL_CHECKED                                                                                \
    "\"checked\": [\"collectives\", \"replicas\", \"reference\", \"data\", \"updates\"]"

typedef struct {
    const char *script;
    bool under_landlock; // or else in an overlay
} trial;

static void require_confinement(void **state, rk_test_command command, const char *kind) {
    command.folder = *state;
    if (strcmp(rk_test_confinement(command).text, kind) != 0) {
        printf("Skipped, since extra runs cannot be confined by %s here\n", kind);
        skip();
    }
}

// In the folder job/, beside which Rankle keeps its own files.
static void exec_job(void **state, trial job, rk_test_process *process) {
    rk_label folder = rk_test_path(state, "job");
    rk_path script = rk_test_job_path(job.script);
    rk_test_command command = {WORDS("exec", "--warm", "--json", "--timeout=100", "--logs=../logs",
                                     "--db=../rankle.db", "--", "python3", script.text),
                               .folder = folder.text,
                               .prepare = job.under_landlock ? rk_test_forbid_namespaces : NULL};
    require_confinement(state, command, job.under_landlock ? "landlock" : "overlay");
    assert_int_equal(mkdir(folder.text, 0700), 0);
    rk_test_run(process, 0, command);
}

static void assert_log_has(void **state, trial job, const char *run, const char *words) {
    char text[1 << 16] = "";
    FILE *log =
        fopen(rk_path_of("%s/logs/%s/%s/rank-0.log", (char *)*state, job.script, run).text, "r");
    assert_non_null(log);
    text[fread(text, 1, sizeof text - 1, log)] = '\0';
    fclose(log);
    assert_mentions(text, words);
}

// The real run has printed the folder's digest as it ended.
static void assert_folder_is_as_the_real_run_left_it(void **state, trial job) {
    rk_test_process digest;
    rk_test_run(
        &digest, 0,
        (rk_test_command){WORDS("-c", "python3 \"$0\"", rk_test_job_path("folder_digest.py").text),
                          .folder = rk_test_path(state, "job").text, .program = "/bin/sh"});
    assert_mentions(digest.out, "folder ");
    assert_log_has(state, job, "world-2", digest.out);
}

static void assert_fully_checked(const rk_test_process *process) {
    assert_mentions(process->out, ALL_CHECKED);
    if (strstr(process->out, "not_checked"))
        fail_msg("a check has a gap: %s", process->out);
}

static void assert_exists(void **state, const char *name) {
    assert_int_equal(access(rk_test_path(state, name).text, R_OK), 0);
}

static void rotated_checkpoints_and_their_link_stay(void **state) {
    trial job = {.script = "rotates_checkpoints.py"};
    rk_test_process process;
    exec_job(state, job, &process);
    assert_fully_checked(&process);
    assert_log_has(state, job, ONE_RANK, "wrote in step 13 of world 1");
    assert_folder_is_as_the_real_run_left_it(state, job);
    assert_exists(state, "job/checkpoints/step-19/optimizer.pt");
    assert_exists(state, "job/checkpoints/latest/model.safetensors");
}

static void under_landlock_the_steps_before_the_first_save_are_compared(void **state) {
    trial job = {"rotates_checkpoints.py", .under_landlock = true};
    rk_test_process process;
    exec_job(state, job, &process);
    assert_mentions(process.out, ALL_CHECKED, "from step 2 on", "Landlock lets it write nothing");
    assert_log_has(state, job, "world-2/reference/ranks", "PermissionError");
    assert_folder_is_as_the_real_run_left_it(state, job);
}

static void a_trainers_checkpoints_stay(void **state) {
    trial job = {.script = "trainer.py"};
    rk_test_process process;
    exec_job(state, job, &process);
    assert_fully_checked(&process);
    assert_log_has(state, job, ONE_RANK, "wrote in step 5 of world 1");
    assert_folder_is_as_the_real_run_left_it(state, job);
    assert_exists(state, "job/checkpoints/checkpoint-8/model.safetensors");
    assert_exists(state, "job/model/model.safetensors");
}

static void writes_to_a_mapped_file_stay_in_the_extra_run(void **state) {
    trial job = {.script = "memmap.py"};
    rk_test_process process;
    exec_job(state, job, &process);
    assert_fully_checked(&process);
    assert_log_has(state, job, ONE_RANK, "wrote in step 14 of world 1");
    assert_folder_is_as_the_real_run_left_it(state, job);
}

static void a_loaders_workers_run_under_landlock(void **state) {
    rk_test_process process;
    exec_job(state, (trial){"loader_workers.py", .under_landlock = true}, &process);
    assert_fully_checked(&process);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(rotated_checkpoints_and_their_link_stay),
        FOLDER_TEST(under_landlock_the_steps_before_the_first_save_are_compared),
        FOLDER_TEST(a_trainers_checkpoints_stay),
        FOLDER_TEST(writes_to_a_mapped_file_stay_in_the_extra_run),
        FOLDER_TEST(a_loaders_workers_run_under_landlock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
