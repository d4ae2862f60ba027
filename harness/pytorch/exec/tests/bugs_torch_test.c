// Real PyTorch jobs with bugs.
#include <stdio.h>
#include <string.h>

#include "harness/pytorch/exec/tests/jobs.h"

static void the_shipped_family_is_as_documented(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("run", "pytorch", "--warm"), .folder = *state});
    assert_mentions(process.out, "60 cells: 60 pass");
    assert_rows(FOLDERS_DATABASE, "SELECT value GLOB '2.*' FROM environment WHERE name = 'pytorch'",
                "1");
    // The cases with one world name the checks that they rely on themselves.
    assert_rows(FOLDERS_DATABASE,
                "SELECT count(*) FROM cells WHERE not_checked LIKE '%reference:%' AND case_name IN "
                "(SELECT case_name FROM cells GROUP BY 1 HAVING count(DISTINCT topology) > 1)",
                "0");
}

static void a_cold_hang_is_explained_with_both_sides(void **state) {
    rk_test_process process;
    RANKLE(&process, 1, "exec", "--db", FOLDERS_DATABASE, "--logs", *state, "--", "python3",
           "cases/pytorch/rank0_only_all_reduce.py");
    assert_mentions(process.out, "2 ranks: collective-mismatch in step 1", "waits in",
                    "all_reduce(sum)", "world", "rank0_only_all_reduce.py:22", "broadcast",
                    "rank0_only_all_reduce.py:29", "that shows it is 2");
}

static void each_trouble_gets_its_cause_and_no_echo(void **state) {
    static const rk_test_job jobs[] = {
        {"troubles", "none", NULL, NULL},
        {"troubles", "raises", "error", "step 3: rank 1: ValueError: a bad row"},
        {"troubles", "traces", NULL, NULL},
        {"troubles", "own-targets", NULL, "reference: the ranks' targets"},
        {"troubles", "raises-quietly", "error",
         "rank 1: exited with status 1, after printing: a worse"},
        {"troubles", "stops-stepping", "replica-divergence", "step 20: 0.bias, after its last"},
        {"troubles", "leaves", "deadlock", "troubles.py:49, but rank 1 has ended"},
        {"troubles", "hang-in-backward", "deadlock", "troubles.py:49; rank 1 waits for rank 0 in"},
        {"troubles", "lone-group", "deadlock", "rank 0 waits for rank 1 in new_group"},
        {"troubles", "both-send", "deadlock", "step 3: rank 0 waits for rank 1 in send"},
        {"troubles", "aborts", "collective-mismatch", "f32[1000]"},
        {"troubles", "drifts", "replica-divergence", "step 40: 2.bias"},
        {"troubles", "sums", "reference-divergence", "step 0: every gradient is 2.0 times"},
        {"many_parameters", NULL, NULL, "only the first 2,048 of 2,100 parameters are compared"},
        {"many_parameters", "2047", "replica-divergence", "step 0: scales.2047"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

static void warm_ranks_draw_apart_and_listen_on_loopback(void **state) {
    static const rk_test_job jobs[] = {{"troubles", "draws", NULL, NULL},
                                       {"troubles", "listens", NULL, NULL}};
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "4");
}

static void the_reference_leaves_the_jobs_files_alone(void **state) {
    rk_test_jobs_give(state, &(rk_test_job){.script = "saves"}, 1, "2");
    static const char *const files[] = {"results/appended", "results/replaced", "results/saved"};
    for (int i = 0; i < RK_LENGTH(files); i++) {
        char bytes[4096];
        FILE *file = fopen(rk_test_path(state, files[i]).text, "rb");
        assert_non_null(file);
        size_t size = fread(bytes, 1, sizeof bytes, file);
        fclose(file);
        assert_non_null(memmem(bytes, size, "step 19 of world 2", strlen("step 19 of world 2")));
        assert_null(memmem(bytes, size, "world 1", strlen("world 1")));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_shipped_family_is_as_documented),
        FOLDER_TEST(a_cold_hang_is_explained_with_both_sides),
        FOLDER_TEST(each_trouble_gets_its_cause_and_no_echo),
        FOLDER_TEST(warm_ranks_draw_apart_and_listen_on_loopback),
        FOLDER_TEST(the_reference_leaves_the_jobs_files_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
