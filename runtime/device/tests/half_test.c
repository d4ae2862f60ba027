// The 16-bit formats: every pattern, every tie, and the kernels that add up in float32.
#include <math.h>

#include "runtime/device/half.h"
#include "runtime/tensor/traced.h"
#include "runtime/tests/testing.h"

static const struct {
    rk_dtype dtype;
    rk_half_format format;
    int bias;
    unsigned infinity;
} halves[] = {{RK_BF16, RK_BF16_FRACTION, 127, 0x7f80}, {RK_F16, RK_F16_FRACTION, 15, 0x7c00}};

// By the definition. Infinity's pattern gives the power of two that would come next.
static double defined_value(int fraction, int bias, unsigned magnitude) {
    int exponent = (int)(magnitude >> fraction);
    double digits = ldexp(magnitude % (1U << fraction), -fraction);
    return exponent ? ldexp(1 + digits, exponent - bias) : ldexp(digits, 1 - bias);
}

static void every_pattern_has_its_value_and_comes_back(void **state) {
    (void)state;
    for (int i = 0; i < RK_LENGTH(halves); i++)
        for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
            unsigned magnitude = bits % RK_HALF_SIGN;
            double value = rk_dtype_load(halves[i].dtype, &(uint16_t){bits}, 0);
            unsigned back = rk_round_to_half(halves[i].format, value);
            assert_int_equal(!!signbit(value), bits >= RK_HALF_SIGN);
            if (magnitude > halves[i].infinity) {
                assert_true(isnan(value) && back % RK_HALF_SIGN > halves[i].infinity);
                continue;
            }
            assert_true(fabs(value) ==
                        (magnitude == halves[i].infinity
                             ? INFINITY
                             : defined_value((int)halves[i].format, halves[i].bias, magnitude)));
            assert_int_equal(back, bits);
        }
}

// One double beside a tie is what a detour through float would get wrong.
static void every_tie_goes_to_even_and_its_neighbours_to_the_nearer(void **state) {
    (void)state;
    for (int i = 0; i < RK_LENGTH(halves); i++) {
        rk_half_format format = halves[i].format;
        for (unsigned below = 0; below < halves[i].infinity; below++) {
            double tie = (defined_value((int)format, halves[i].bias, below) +
                          defined_value((int)format, halves[i].bias, below + 1)) /
                         2;
            assert_int_equal(rk_round_to_half(format, tie), below + below % 2);
            assert_int_equal(rk_round_to_half(format, -tie), RK_HALF_SIGN + below + below % 2);
            assert_int_equal(rk_round_to_half(format, nextafter(tie, 0)), below);
            assert_int_equal(rk_round_to_half(format, nextafter(tie, INFINITY)), below + 1);
        }
        assert_int_equal(rk_round_to_half(format, 1e308), halves[i].infinity);
        assert_int_equal(rk_round_to_half(format, -5e-324), RK_HALF_SIGN);
    }
}

// Added up in its own dtype, a sum of ones would stall at 256 or at 2,048.
RANK_TEST(long_sums_round_only_once) {
    enum { SIDE = 64, TERMS = SIDE * SIDE };
    for (int i = 0; i < RK_LENGTH(halves); i++) {
        rk_tensor *ones = rk_full(ctx, ctx->device, halves[i].dtype, RK_SHAPE(1, TERMS), 1);
        rk_tensor *row = rk_full(ctx, ctx->device, halves[i].dtype, RK_SHAPE(1, 1), 1);
        if (!expect_true(ctx, rk_bytes(row) == 2 && row))
            return;
        expect_true(ctx, rk_item(ctx, rk_sum_to(ctx, ones, RK_SCALAR)) == TERMS);
        expect_true(ctx, rk_item(ctx, rk_matmul_transposed(ctx, ones, ones)) == TERMS);

        row->requires_grad = true;
        rk_tensor *indices = rk_full(ctx, ctx->device, RK_I64, RK_SHAPE(TERMS), 0);
        rk_backward(ctx, rk_sum_to(ctx, rk_take_rows(ctx, row, indices), RK_SCALAR));
        expect_true(ctx, rk_item(ctx, row->grad) == TERMS);

        rk_hold(&row->grad, NULL);
        rk_window window = {{20, 20}, {1, 1}, {19, 19}};
        rk_tensor *patches = rk_unfold(ctx, rk_reshape(ctx, row, RK_SHAPE(1, 1, 1, 1)), window);
        rk_backward(ctx, rk_sum_to(ctx, patches, RK_SCALAR));
        expect_true(ctx, rk_item(ctx, row->grad) == 400);
    }
}

RANK_TEST(a_mean_does_not_overflow_with_its_sum) {
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F16, RK_SHAPE(4), 40000);
    expect_true(ctx, isinf(rk_item(ctx, rk_sum_to(ctx, x, RK_SCALAR))));
    expect_true(ctx, rk_item(ctx, rk_mean_to(ctx, x, RK_SCALAR)) == 40000);
}

RANK_TEST(a_cast_rounds_the_value_and_its_gradient) {
    rk_tensor *x = TENSOR(ctx, RK_F32, RK_SCALAR, 259);
    if (!expect_true(ctx, x))
        return;
    x->requires_grad = true;
    expect_true(ctx, rk_cast(ctx, x, RK_F32) == x && rk_upcast(ctx, x) == x);
    rk_tensor *y = rk_upcast(ctx, rk_cast(ctx, x, RK_BF16));
    expect_true(ctx, rk_item(ctx, y) == 260);
    rk_backward(ctx, rk_scale(ctx, y, 257));
    expect_true(ctx, rk_item(ctx, x->grad) == 256 && x->grad->dtype == RK_F32);
    rk_cast(ctx, x, RK_I64);
    expect_failure(ctx, RK_BAD_SHAPE, "must both be floating-point");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pattern_has_its_value_and_comes_back),
        cmocka_unit_test(every_tie_goes_to_even_and_its_neighbours_to_the_nearer),
        cmocka_unit_test(long_sums_round_only_once),
        cmocka_unit_test(a_mean_does_not_overflow_with_its_sum),
        cmocka_unit_test(a_cast_rounds_the_value_and_its_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
