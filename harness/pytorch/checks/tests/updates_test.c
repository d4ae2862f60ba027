// The check `updates`, from the probe's messages to its warnings.
#include <string.h>

#include "harness/pytorch/checks/tests/told.h"

// Each character is a step of one optimizer at the rate 0 or 1, or with "?" at none. "o" and "i"
// are the steps of a second optimizer.
static void assert_rates_give(const char *steps, const char *words) {
    rk_job_log log = rk_test_job_log(2);
    assert_string_equal(rk_test_lack(&log, &rk_updates_check), "no optimizer took a step");
    for (const char *step = steps; *step; step++) {
        bool is_second = strchr("oi", *step);
        TELL(&log, 1,
             "{'is': 'update', 'optimizer': %d, 'is_new': %s, 'rate': '%s', 'at': 'x.py:3'}",
             1 + is_second, step == steps || step == strpbrk(steps, "oi") ? "true" : "false",
             *step == '?' ? "" : rk_test_hex(*step == '1' || *step == 'i').text);
        TELL(&log, 1, "{'is': 'step'}");
    }
    assert_string_equal(rk_test_lack(&log, &rk_updates_check), "");
    const rk_finding *warning = rk_test_warning(&log, RK_ZERO_LEARNING_RATE);
    assert_int_equal(warning != NULL, words != NULL);
    if (warning)
        assert_mentions(rk_label_of("%d: %s", warning->step, warning->message).text, words);
    rk_job_log_close(&log);
}

static void only_steps_at_0_that_nothing_follows_are_idle(void **state) {
    (void)state;
    assert_rates_give("011000", "3: the optimizer at x.py:3 takes its last 3 steps");
    assert_rates_give("00000000", "all its 8 steps");
    assert_rates_give("110000iiii", "its last 4 steps");
    static const char *const correct[] = {"0000000001", "11100",      "1000010001", "????????",
                                          "1i1i0o0o",   "1i0i0i0i0i", "000"};
    for (int i = 0; i < RK_LENGTH(correct); i++)
        assert_rates_give(correct[i], NULL);
}

static const rk_finding *after_left_out(rk_job_log *log, int steps, const char *has_moved) {
    TELL(log, 0,
         "{'is': 'left_out', 'count': 2, 'parameters': [{'name': 'head.weight', 'sign': 'added', "
         "'at': 'x.py:4', 'steps': %d}, {'sign': 'added', 'steps': %d, 'has_moved': %s}]}",
         steps, steps, has_moved);
    return rk_test_warning(log, RK_UNTRAINED_PARAMETERS);
}

static void parameters_are_untrained_until_they_move(void **state) {
    (void)state;
    rk_job_log log = rk_test_job_log(2);
    assert_null(after_left_out(&log, 2, "false"));
    const rk_finding *warning = after_left_out(&log, 3, "false");
    assert_non_null(warning);
    assert_mentions(warning->message, "head.weight and 1 other parameter", "built at x.py:4");
    assert_mentions(warning->usual_cause, "after the optimizer was built");
    assert_null(after_left_out(&log, 9, "true"));
    assert_false(rk_test_tell(&log, 0, "{'is': 'left_out', 'parameters': [{'sign': 'odd'}]}"));
    rk_job_log_close(&log);
}

static const char *after_flaw(rk_job_log *log, int rank, const char *what) {
    TELL(log, rank,
         "{'is': 'not_finite', 'what': '%s', 'name': 'up', 'value': 'NaN', 'weight': 'up.bias', "
         "'at': 'x.py:8'}",
         what);
    const rk_finding *warning = rk_test_warning(log, RK_NOT_FINITE);
    assert_non_null(warning);
    return warning->message;
}

static void the_earliest_step_and_then_the_earliest_place_is_blamed(void **state) {
    (void)state;
    rk_job_log log = rk_test_job_log(4);
    assert_false(rk_test_tell(&log, 0, "{'is': 'not_finite', 'what': 'odd'}"));
    const char *message = after_flaw(&log, 0, "gradient");
    assert_mentions(message, "on rank 0, in the gradient of up at x.py:8");
    message = after_flaw(&log, 2, "output");
    assert_mentions(message, "on rank 2, in the output of module up");
    TELL(&log, 1, "{'is': 'step'}");
    message = after_flaw(&log, 1, "input");
    assert_mentions(message, "on rank 2, in the output");
    message = after_flaw(&log, 3, "output");
    assert_mentions(message, "NaN is first seen on ranks 2,3", "up.bias is not finite");
    rk_job_log_close(&log);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_steps_at_0_that_nothing_follows_are_idle),
        cmocka_unit_test(parameters_are_untrained_until_they_move),
        cmocka_unit_test(the_earliest_step_and_then_the_earliest_place_is_blamed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
