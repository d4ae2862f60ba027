#include "runtime/nn/rate.h"
#include "runtime/tests/testing.h"

static void assert_factors(rk_rate_schedule schedule, const double *wanted, int count) {
    for (int position = 0; position < count; position++)
        assert_float_equal(rk_rate_factor(&schedule, position), wanted[position], 1e-6);
}

static void the_rate_rises_and_then_falls_to_zero(void **state) {
    (void)state;
    assert_factors((rk_rate_schedule){0}, (double[]){1, 1}, 2);
    assert_factors((rk_rate_schedule){.warm_up = 3}, (double[]){0.25, 0.5, 0.75, 1, 1}, 5);
    assert_factors((rk_rate_schedule){RK_LINEAR_DECAY, 1, 5},
                   (double[]){0.5, 1, 0.75, 0.5, 0.25, 0, 0}, 7);
    assert_factors((rk_rate_schedule){RK_COSINE_DECAY, 0, 3}, (double[]){1, 0.75, 0.25, 0, 0}, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_rate_rises_and_then_falls_to_zero)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
