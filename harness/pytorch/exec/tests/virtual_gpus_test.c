// --virtual-gpus, as far as it needs no Python: its options, its mark, its limits and its hint.
#include <string.h>

#include "harness/pytorch/exec/virtual_gpus.h"
#include "harness/tests/program.h"

#define IN_FOLDER(status, ...)                                                                     \
    rk_test_run(&process, status, (rk_test_command){WORDS(__VA_ARGS__), .folder = *state})
#define EXEC(status, ...) IN_FOLDER(status, "exec", __VA_ARGS__)

static void a_job_is_told_of_its_gpus_and_its_cell_is_marked(void **state) {
    rk_test_process process;
    EXEC(1, "--virtual-gpus=3", "--gpu-memory=64", "--", "sh", "-c",
         "echo $CUDA_VISIBLE_DEVICES ${RANKLE_SETTINGS#*virtual}; exit 1");
    assert_mentions(process.out, "2 ranks on virtual GPUs: error",
                    "0,1,2 _gpus\": 3, \"gpu_memory\": 64}",
                    "exec --world 2 --virtual-gpus 3 --gpu-memory 64 -- sh");
    assert_rows(FOLDERS_DATABASE, "SELECT backend, device FROM results", "exec|virtual");
    IN_FOLDER(1, "report");
    assert_mentions(process.out, "1 of the cells ran on virtual GPUs", "exec/virtual");
}

static void a_case_asks_for_them_by_a_key(void **state) {
    static const char text[] = "summary: x\nworlds: [1]\nvirtual_gpus: 2\n"
                               "command: [sh, -c, 'test $CUDA_VISIBLE_DEVICES = 0,1']\n";
    rk_test_write_file(rk_test_path(state, "two.yaml").text, text, strlen(text));
    rk_test_process process;
    IN_FOLDER(0, "run", "--cases=.", "--json");
    assert_mentions(process.out, "\"virtual\"", "\"pass\"");
    IN_FOLDER(0, "run", "--cases=.");
    assert_mentions(process.out, "on virtual GPUs");
    IN_FOLDER(0, "repro", "two", "--cases=.");
    assert_mentions(process.out, "on virtual GPUs", "on dp=1 with virtual GPUs");
}

static void options_that_contradict_them_are_refused(void **state) {
    rk_test_process process;
    EXEC(2, "--virtual-gpus=0", "--", "true");
    assert_mentions(process.err, "--virtual-gpus must be a whole number from 1 to 64");
    EXEC(2, "--virtual-gpus=2", "--share-gpus", "--", "true");
    assert_mentions(process.err, "--share-gpus is for real GPUs");
    EXEC(2, "--gpu-memory=64", "--", "true");
    assert_mentions(process.err, "--gpu-memory needs --virtual-gpus");
}

static void what_they_cannot_do_is_an_error_and_no_finding(void **state) {
    static const char job[] =
        "[ $RANK = 1 ] || sleep 100; echo 'ImportError: libcudart.so.12: cannot open'; exit 1";
    rk_test_process process;
    EXEC(1, "--virtual-gpus=2", "--", "sh", "-c", job);
    assert_mentions(process.out, "more than virtual GPUs can do", "libcudart.so.12");
    EXEC(1, "--", "sh", "-c", job);
    assert_rows(FOLDERS_DATABASE, "SELECT verdict, finding_kind IS NULL FROM cells ORDER BY run_id",
                "error|1\nfail|0");
}

static void too_few_of_them_get_a_hint(void **state) {
    rk_test_process process;
    EXEC(1, "--virtual-gpus=1", "--", "sh", "-c", "echo invalid device ordinal; exit 1");
    assert_mentions(process.out, "For a GPU on every rank, give --virtual-gpus 2.");
}

static void a_job_that_fails_for_want_of_cuda_is_offered_them(void **state) {
    rk_test_process process;
    EXEC(1, "--world=4", "--", "sh", "-c", "echo Torch not compiled with CUDA enabled; exit 1");
    assert_mentions(process.out, "If it needs CUDA, add --virtual-gpus 4.");
    EXEC(1, "--", "sh", "-c", "echo no such file; exit 1");
    assert_null(strstr(process.out, "--virtual-gpus"));
}

static void a_job_that_quits_is_offered_them_only_without_a_driver_or_a_step(void **state) {
    static const char said[] = "Found 0 GPUs.\nExiting.\n";
    rk_label output = rk_test_path(state, "output");
    rk_test_write_file(output.text, said, strlen(said));
    rk_job_log log;
    rk_error error;
    assert_int_equal(rk_job_log_open(&log, 2, &error), RK_OK);
    assert_true(rk_seems_to_want_cuda(&log, output.text, false));
    assert_false(rk_seems_to_want_cuda(&log, output.text, true));
    log.ranks[0].step = 1;
    assert_false(rk_seems_to_want_cuda(&log, output.text, false));
    rk_job_log_close(&log);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_job_is_told_of_its_gpus_and_its_cell_is_marked),
        FOLDER_TEST(a_case_asks_for_them_by_a_key),
        FOLDER_TEST(options_that_contradict_them_are_refused),
        FOLDER_TEST(what_they_cannot_do_is_an_error_and_no_finding),
        FOLDER_TEST(too_few_of_them_get_a_hint),
        FOLDER_TEST(a_job_that_fails_for_want_of_cuda_is_offered_them),
        FOLDER_TEST(a_job_that_quits_is_offered_them_only_without_a_driver_or_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
