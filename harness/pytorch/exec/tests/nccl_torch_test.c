// Real jobs on a backend that only queues its calls: NCCL if RANKLE_ON_GPUS is set, and otherwise
// one for CPUs that behaves like it.
#include "harness/pytorch/exec/tests/jobs.h"

#define CYCLE(op) "rank 1 waits for rank 0 in " op " on group 2 at"

static void each_deadlock_is_explained(void **state) {
    static const rk_test_job jobs[] = {
        {"on_nccl", "synchronous", "deadlock", CYCLE("all_reduce")},
        {"on_nccl", "asynchronous", "deadlock", CYCLE("all_reduce")},
        {"on_nccl", "barrier", "deadlock", CYCLE("barrier")},
        {"on_nccl", "first-calls", "deadlock", CYCLE("all_reduce")},
        {"on_nccl", "both-receive", "deadlock", "rank 0 waits for rank 1 in receive"},
        {"on_nccl", "batch", "deadlock", "rank 0 waits for rank 1 in receive"},
        {"on_nccl", "in-backward", "deadlock", "step 3: rank 0 waits for rank 1 in all_reduce"},
        {"on_nccl", "left-behind", "deadlock", "but rank 1 has ended"},
        {"on_nccl", "destroyed", "deadlock", "for rank 0 in destroy_process_group"},
        {"on_nccl", "functional", "deadlock", CYCLE("all_reduce")},
        {"on_nccl", "unseen-wait", "deadlock", "rank 1 waits for rank 0 in barrier"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

static void every_check_applies_and_raises_no_false_alarm(void **state) {
    static const rk_test_job jobs[] = {
        {"on_nccl", "correct", NULL, NULL},
        {"on_nccl", "summed", "reference-divergence", "2.0 times"},
        {"on_nccl", "patient", NULL, "no optimizer took a step"},
        {"on_nccl", "captures", NULL, "collectives: what a CUDA graph replays is not seen"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_deadlock_is_explained),
        FOLDER_TEST(every_check_applies_and_raises_no_false_alarm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
