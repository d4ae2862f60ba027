// The regrouped reference on real jobs: what it finds, and what it must not take for a bug.
#include "harness/pytorch/exec/tests/jobs.h"

#define DIVERGES "reference-divergence"

static void a_divergence_is_named_with_its_step_and_pattern(void **state) {
    static const rk_test_job jobs[] = {
        {"regrouped", "times-world+accumulates", DIVERGES, "step 0: every gradient is 2.0 times"},
        {"regrouped", "times-world+flat", DIVERGES, "step 0: every gradient is 2.0 times"},
        {"regrouped", "times-world+no-loader+by-hand", DIVERGES, "step 0: every gradient is 2.0"},
        {"regrouped", "times-world+late-init", DIVERGES, "step 0: every gradient is 2.0 times"},
        {"regrouped", "late+noisy", DIVERGES, "step 3: every gradient is 2.0 times"},
        {"regrouped", "one-layer", DIVERGES, "step 0: head.weight has 0.5 times"},
        {"regrouped", "token-mean", DIVERGES, "a mean of means"},
        {"regrouped", "token-mean+no-loader+evaluates-first", DIVERGES, "a mean of means"},
        {"regrouped", "gathers", DIVERGES, "step 0: every gradient is 0.5 times"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

static void it_applies_to_ordinary_jobs(void **state) {
    static const rk_test_job jobs[] = {
        {"regrouped", "noisy+accumulates", NULL, NULL},
        {"regrouped", "flat", NULL, NULL},
        {"regrouped", "no-loader", NULL, NULL},
        {"regrouped", "no-loader+by-hand", NULL, NULL},
        {"regrouped", "global-batch+sum", NULL, NULL},
        {"regrouped", "global-window", NULL, NULL},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

static void what_cannot_be_regrouped_is_said_and_is_no_finding(void **state) {
    static const rk_test_job jobs[] = {
        {"regrouped", "own-norm", NULL, "reference: the loss is no plain mean"},
        {"regrouped", "own-norm+no-loader", NULL, "reference: the loss is no plain mean"},
        {"regrouped", "pools-padding", NULL, "the loss is no plain mean"},
        {"regrouped", "running-centre", NULL, "reference: from step 1 on, the loss is no plain"},
        {"regrouped", "sum", NULL, "reference: the loss is a sum over rows"},
        {"regrouped", "shifts", NULL, "the ranks' inputs together are not those of one rank"},
        {"regrouped", "short-batch+accumulates", NULL, "from step 1 on, an epoch ends with"},
        {"regrouped", "fits-alone", NULL, "from step 2 on, the command takes fewer steps"},
        {"regrouped", "no-gradient", NULL, "reference: no gradient was seen"},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

static void what_a_correct_program_may_intend_is_a_warning(void **state) {
    static const rk_test_job jobs[] = {
        {"regrouped", "class-weights", "loss-scale", "a mean with class weights"},
        {"regrouped", "negatives", "detached-gather", "but their gradient never gets back"},
        {"regrouped", "detached-negatives", NULL, NULL},
    };
    rk_test_jobs_give(state, jobs, RK_LENGTH(jobs), "2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_divergence_is_named_with_its_step_and_pattern),
        FOLDER_TEST(it_applies_to_ordinary_jobs),
        FOLDER_TEST(what_cannot_be_regrouped_is_said_and_is_no_finding),
        FOLDER_TEST(what_a_correct_program_may_intend_is_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
