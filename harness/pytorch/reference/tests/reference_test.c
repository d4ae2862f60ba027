// How the reference judges the gradients that its extra runs tell of.
#include "harness/pytorch/exec/tests/scripted.h"

typedef struct {
    const char *gradients; // as variables of the scripted job
    int exit_status;
    const char *says;
} sample;

static void each_gives(void **state, const sample *samples, int count) {
    rk_test_install_job(state);
    for (int i = 0; i < count; i++) {
        rk_test_process process;
        rk_path line = rk_path_of("%s ./job --job train", samples[i].gradients);
        rk_test_run(&process, samples[i].exit_status,
                    EXEC_COMMAND("--json", "--allow-unconfined", "--", "sh", "-c", line.text));
        assert_mentions(process.out, samples[i].says);
    }
}

static void a_difference_must_exceed_the_measured_noise(void **state) {
    static const sample samples[] = {
        {"ON_RANKS=1.00009 UNDER_NOISE=nan", 0, "\"reference\""}, // which is never run
        {"ON_RANKS=1.001", 1, "reference-divergence"},
        {"ON_RANKS=1.001 UNDER_NOISE=1.00006", 1, "reference-divergence"},
        {"ON_RANKS=1.001 UNDER_NOISE=1.00007", 0, "\"reference\""},
        {"ON_RANKS=1.001 UNDER_NOISE=1.001", 0, "reference: rounding would hide an error of 1%"},
        {"ON_RANKS=nan", 1, "reference-divergence"},
        {"ALONE=inf", 0, "reference: one rank has values that are not finite"},
    };
    each_gives(state, samples, RK_LENGTH(samples));
}

static void a_pattern_is_named_with_its_cause(void **state) {
    static const sample samples[] = {
        {"ALONE='1 2' ON_RANKS='2 4'", 1,
         "2.0 times the reference's, from w on. This usually "
         "means that gradients are summed over the ranks"},
        {"ALONE='1 2' ON_RANKS='.5 1'", 1, "divided by the number of ranks twice"},
        {"ALONE='1 2 1 2 1 2' ON_RANKS='2 4 2 3 1.5 3'", 1, "from 1.5 to 2.0 times"},
        {"ALONE='1 2 4' ON_RANKS='2 1 4'", 1, "w has a gradient that is off by 25%"},
        {"ALONE='1 2 4' ON_RANKS=\"$RANK 1 4\"", 1, "a reduction of this gradient is missing"},
    };
    each_gives(state, samples, RK_LENGTH(samples));
}

static void only_a_loss_that_can_be_regrouped_gives_a_finding(void **state) {
#define PARTS "OF_SMALLEST='4 0 4' OF_OTHERS='0 4 4' "
    static const sample samples[] = {
        {PARTS "ALONE='1 3 4' ON_RANKS='2 2 4'", 1, "a mean of means"},
        {PARTS "ALONE='1 3 5' ON_RANKS='2 2 4'", 0, "reference: the loss is no plain mean"},
        {PARTS "ALONE='4 4 8' ON_RANKS='2 2 4'", 0, "reference: the loss is a sum over rows"},
        {PARTS "ALONE='4 4 8' ON_RANKS='2 0 2'", 1, "reference-divergence"},
    };
    each_gives(state, samples, RK_LENGTH(samples));
}

int main(int count, char **arguments) {
    (void)count;
    rk_test_act_as_job(arguments);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_difference_must_exceed_the_measured_noise),
        FOLDER_TEST(a_pattern_is_named_with_its_cause),
        FOLDER_TEST(only_a_loss_that_can_be_regrouped_gives_a_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
