// Judging timings, on made-up samples.
#include <math.h>

#include "reports/speeds.h"
#include "reports/tests/support.h"
#include "runtime/base/random.h"

#define MS(...)                                                                                    \
    (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}) / sizeof(double)

static rk_timing_verdict verdict_on(const double *before, int samples_before, const double *after,
                                    int samples_after, double drift) {
    rk_timing timing = rk_measure_timing(before, samples_before, after, samples_after);
    timing.before /= 1000;
    timing.after /= 1000;
    rk_judge_timing(&timing, rk_allowance_for(drift, 1), (rk_case_timing){.series = 1});
    return timing.verdict;
}

#define USUAL MS(10, 10.1, 10.2, 10.3, 10.4)

static void a_verdict_needs_enough_samples_that_all_agree_on_a_large_effect(void **state) {
    (void)state;
    assert_int_equal(verdict_on(USUAL, MS(20, 20, 21, 21, 90), 1), RK_SLOWER);
    assert_int_equal(verdict_on(USUAL, MS(5, 5, 5, 6, 6), 1), RK_FASTER);
    assert_int_equal(verdict_on(USUAL, MS(50, 50, 50, 50), 1), RK_TOO_FEW_SAMPLES);
    assert_int_equal(verdict_on(USUAL, MS(14, 14, 14, 14, 14), 1), RK_SAME_SPEED);
    assert_int_equal(verdict_on(USUAL, MS(11, 30, 30, 30, 30), 1), RK_SAME_SPEED);
    assert_int_equal(verdict_on(MS(10, 10, 10, 40, 40), MS(20, 20, 20, 20, 20), 1),
                     RK_INCONCLUSIVE);
    assert_int_equal(verdict_on(MS(.1, .1, .1, .1, .1), MS(.9, .9, .9, .9, .9), 1), RK_SAME_SPEED);
    assert_int_equal(verdict_on(USUAL, MS(17, 17, 17, 17, 17), 1.3), RK_SAME_SPEED);
    assert_int_equal(verdict_on(USUAL, MS(14, 14, 14, 14, 14), 0.7), RK_SLOWER);
}

static void the_least_effect_grows_with_the_noise(void **state) {
    (void)state;
    assert_true(rk_measure_timing(MS(1, 10, 11, 12, 99), MS(5, 10, 11, 15, 20)).scatter == 1.5);
    assert_true(rk_allowance_for(1, 1.1).least_ratio == RK_LEAST_RATIO);
    assert_true(rk_allowance_for(2, 1.1).drift == 1);
    rk_allowance noisy = rk_allowance_for(2, 1.5);
    assert_true(noisy.least_ratio == 1.5 * 1.5 * 1.5 && noisy.drift == 2);
}

static void on_a_noisy_machine_a_whole_case_bears_out_what_one_series_cannot(void **state) {
    (void)state;
    const rk_case_timing cases[] = {{1, 2.5, 2, 0.5}, {9, 0.8, 1, 1}, {9, 7, 2, 0.5}};
    for (int i = 0; i < 3; i++) {
        rk_timing timing = rk_measure_timing(USUAL, MS(20, 20, 21, 21, 22));
        rk_judge_timing(&timing, rk_allowance_for(1, 1.5), cases[i]);
        assert_int_equal(timing.verdict, i == 2 ? RK_SLOWER : RK_SAME_SPEED);
    }
}

// U is 22 of 30 pairs, with a mean of 15 and a variance of 30.
static void the_statistic_is_mann_and_whitneys(void **state) {
    (void)state;
    assert_true(fabs(rk_measure_timing(MS(1, 2, 4, 5, 7), MS(2, 3, 6, 7, 8, 9)).z -
                     (22 - 15 - 0.5) / sqrt(30)) < 1e-12);
}

enum { CASES = 10, SERIES = 10 * CASES, SAMPLES = 5 };

typedef struct {
    rk_run run;
    rk_stored_cell cells[SERIES];
    double seconds[SERIES][SAMPLES];
} made_up_run;

// Samples scatter by a fifth, and one in ten meets a hiccup. The first case takes `first_factor`
// more.
static void make_up(made_up_run *made, rk_rng *rng, double speed, double first_factor) {
    static const char *const names[] = {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"};
    static rk_fact no_facts[1];
    made->run = (rk_run){.cells = made->cells,
                         .cell_count = SERIES,
                         .sample_count = (int64_t)SERIES * SAMPLES,
                         .facts = no_facts};
    for (int i = 0; i < SERIES; i++) {
        for (int sample = 0; sample < SAMPLES; sample++)
            made->seconds[i][sample] = 0.01 * speed * (i < 10 ? first_factor : 1) *
                                       (1 + rk_rng_below(rng, 200) / 1000.0) *
                                       (rk_rng_below(rng, 10) ? 1 : 4);
        rk_sort_numbers(made->seconds[i], SAMPLES);
        made->cells[i] = (rk_stored_cell){names[i / 10],
                                          "fixed",
                                          names[i % 10],
                                          "sim",
                                          "cpu",
                                          .samples = SAMPLES,
                                          .passed = SAMPLES,
                                          .seconds = made->seconds[i],
                                          .variant_seconds = made->seconds[i]};
    }
}

// How many series are told as slower, and that none is told as faster.
static int slower_series(int seed, double speed, double first_factor) {
    rk_rng rng = rk_rng_for(seed, "timings");
    made_up_run baseline;
    made_up_run run;
    make_up(&baseline, &rng, 1, 1);
    make_up(&run, &rng, speed, first_factor);
    rk_comparison comparison;
    assert_true(rk_compare_runs(&comparison, &run.run, &baseline.run));
    assert_true(rk_compare_speeds(&comparison));
    rk_comparison_close(&comparison);
    assert_int_equal(comparison.counts[RK_GOT_FASTER], 0);
    return comparison.counts[RK_GOT_SLOWER];
}

static void a_machines_drift_is_no_news_but_one_slow_case_or_all_are(void **state) {
    (void)state;
    for (int seed = 0; seed < 50; seed++) {
        double speed = seed % 2 ? 1.35 : 0.75;
        assert_int_equal(slower_series(seed, speed, 1), 0);
        assert_in_range(slower_series(seed, speed, 2), 7, 10);
        assert_in_range(slower_series(seed, 2, 1), SERIES * 9 / 10, SERIES);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_verdict_needs_enough_samples_that_all_agree_on_a_large_effect),
        cmocka_unit_test(the_least_effect_grows_with_the_noise),
        cmocka_unit_test(on_a_noisy_machine_a_whole_case_bears_out_what_one_series_cannot),
        cmocka_unit_test(the_statistic_is_mann_and_whitneys),
        cmocka_unit_test(a_machines_drift_is_no_news_but_one_slow_case_or_all_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
