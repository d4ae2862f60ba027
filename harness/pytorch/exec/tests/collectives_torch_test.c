// Real jobs with races, groups that differ, and hangs that need explaining.
#include "harness/pytorch/exec/tests/jobs.h"

static void each_call_is_explained(void **state) {
    static const rk_test_job jobs[] = {
        {"communicates", "early-read", "race", "rank 1: a buffer was read by linear at"},
        {"communicates", "idle-layer", "collective-mismatch",
         "rank 0 has 0.weight, 0.bias, which rank 1 lacks; rank 1 has 2.weight, 2.bias, which"},
        {"communicates", "lone-gather", "collective-mismatch",
         "(FSDP's gather of 0.weight and 5 more)"},
        {"communicates", "lone-forward", "collective-mismatch", "(DDP's rebuilding of buckets)"},
        {"communicates", "futures", "deadlock", "rank 1 waits for rank 0 in all_reduce on group 2"},
        {"communicates", "from-anyone", "deadlock", "for rank 0 in receive from any rank"},
        {"communicates", "in-a-thread", "deadlock", "on group world (in thread reader_0) at"},
        {"orders", "send-first", "nccl-order", ", ahead of its receive on group world at"},
        {"orders", "two-batches", "nccl-order", "rank 0 waits for rank 1 in send on group world"},
        {"orders", "two-groups", "nccl-order", "rank 1 waits for rank 0 in all_reduce on group 2"},
        {"orders", "tags", "nccl-order", "rank 0 posted send on group world tag 1"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

static void groups_and_orders_of_four_ranks(void **state) {
    static const rk_test_job jobs[] = {
        {"communicates", "correct", NULL, "no optimizer took a step"},
        {"orders", "correct", NULL, "no optimizer took a step"},
        {"communicates", "own-group", "collective-mismatch",
         "call 1 of new_group differs in members"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_call_is_explained),
        FOLDER_TEST(groups_and_orders_of_four_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
