// Correct PyTorch jobs of many styles raise no alarm, and say what could not be checked.
#include "harness/pytorch/exec/tests/jobs.h"

static void correct_jobs_are_clean(void **state) {
    static const rk_test_job jobs[] = {
        {"accelerate_loop", .mentions = NULL},
        {"adamw_transformer", .mentions = NULL},
        {"async_pipeline", .mentions = "reference: the command fails on one rank"},
        {"batchnorm_dropout", .mentions = NULL},
        {"distributed_sampler", .mentions = NULL},
        {"every_collective", .mentions = "no optimizer took a step"},
        {"fsdp", .mentions = NULL},
        {"tensor_parallel", .mentions = "reference: one rank starts from other weights"},
        {"uneven_join", .mentions = "replicas: under Join"},
        {"unseeded", .mentions = NULL},
        {"zero", .mentions = NULL},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2, 4");
}

static void a_rank_that_sleeps_20_seconds_is_no_deadlock(void **state) {
    rk_test_jobs_give(state, &(rk_test_job){.script = "slow_rank"}, 1, "2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(correct_jobs_are_clean),
        FOLDER_TEST(a_rank_that_sleeps_20_seconds_is_no_deadlock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
