// What the operations compute, and what they refuse.
#include <math.h>
#include <string.h>

#include "runtime/tests/testing.h"

#define F64(shape, ...) TENSOR(ctx, RK_F64, shape, __VA_ARGS__)
#define I64(shape, ...) TENSOR(ctx, RK_I64, shape, __VA_ARGS__)

static rk_tensor *one_to_six(rk_context *ctx) {
    return F64(RK_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
}

RANK_TEST(arithmetic_broadcasts) {
    rk_tensor *x = one_to_six(ctx);
    rk_tensor *row = F64(RK_SHAPE(3), 10, 20, 30);
    rk_tensor *column = F64(RK_SHAPE(2, 1), 1, -1);
    expect_close(ctx, rk_add(ctx, x, row), F64(RK_SHAPE(2, 3), 11, 22, 33, 14, 25, 36), 0);
    expect_close(ctx, rk_sub(ctx, column, row), F64(RK_SHAPE(2, 3), -9, -19, -29, -11, -21, -31),
                 0);
    expect_close(ctx, rk_mul(ctx, x, column), F64(RK_SHAPE(2, 3), 1, 2, 3, -4, -5, -6), 0);
    expect_close(ctx, rk_scale(ctx, row, 0.5), F64(RK_SHAPE(3), 5, 10, 15), 0);
}

RANK_TEST(a_map_in_place_reads_a_part_of_its_output_as_it_was) {
    rk_tensor *x = rk_cast(ctx, one_to_six(ctx), RK_F32);
    rk_map_into(ctx, x, RK_SUB, (rk_operands){.a = x, .b = rk_alias(ctx, x, 0, RK_SHAPE(3))});
    expect_close(ctx, x, F64(RK_SHAPE(2, 3), 0, 0, 0, 3, 3, 3), 0);
}

RANK_TEST(functions_have_their_known_values) {
    rk_tensor *x = F64(RK_SHAPE(3), -1, 0, 1);
    expect_close(ctx, rk_relu(ctx, x), F64(RK_SHAPE(3), 0, 0, 1), 0);
    expect_close(ctx, rk_tanh(ctx, x), F64(RK_SHAPE(3), -0.761594156, 0, 0.761594156), 1e-9);
    expect_close(ctx, rk_gelu(ctx, x), F64(RK_SHAPE(3), -0.158655254, 0, 0.841344746), 1e-9);
    expect_close(ctx, rk_rsqrt(ctx, F64(RK_SHAPE(2), 3, 15), 1), F64(RK_SHAPE(2), 0.5, 0.25), 0);
    expect_true(ctx, isnan(rk_item(ctx, rk_relu(ctx, F64(RK_SCALAR, NAN)))));
}

RANK_TEST(reductions_keep_the_named_axes) {
    rk_tensor *x = F64(RK_SHAPE(2, 2, 2), 1, 2, 3, 4, 5, 6, 7, 8);
    expect_close(ctx, rk_sum_to(ctx, x, RK_SCALAR), F64(RK_SCALAR, 36), 0);
    expect_close(ctx, rk_sum_to(ctx, x, RK_SHAPE(2, 1)), F64(RK_SHAPE(2, 1), 14, 22), 0);
    expect_close(ctx, rk_mean_to(ctx, x, RK_SHAPE(2)), F64(RK_SHAPE(2), 4, 5), 0);
    expect_close(ctx, rk_reduce_to(ctx, RK_MAX, x, RK_SHAPE(2)), F64(RK_SHAPE(2), 7, 8), 0);
    expect_close(ctx, rk_reduce_to(ctx, RK_MIN, x, RK_SHAPE(2)), F64(RK_SHAPE(2), 1, 2), 0);

    rk_tensor *no_rows = rk_empty(ctx, ctx->device, RK_F64, RK_SHAPE(0, 2));
    expect_close(ctx, rk_mean_to(ctx, no_rows, RK_SHAPE(2)), F64(RK_SHAPE(2), 0, 0), 0);
}

RANK_TEST(softmax_survives_large_and_masked_logits) {
    rk_tensor *x = F64(RK_SHAPE(3, 2), 0, log(3), 1000, 1000, 5, -INFINITY);
    expect_close(ctx, rk_softmax(ctx, x), F64(RK_SHAPE(3, 2), 0.25, 0.75, 0.5, 0.5, 1, 0), 1e-15);
    expect_close(ctx, rk_log_softmax(ctx, x),
                 F64(RK_SHAPE(3, 2), log(0.25), log(0.75), log(0.5), log(0.5), 0, -INFINITY),
                 1e-15);
}

RANK_TEST(matrices_multiply_in_both_precisions) {
    for (rk_dtype dtype = RK_F32; dtype <= RK_F64; dtype++) {
        rk_tensor *a = TENSOR(ctx, dtype, RK_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
        rk_tensor *b = rk_reshape(ctx, a, RK_SHAPE(3, 2));
        expect_close(ctx, rk_matmul(ctx, a, b), F64(RK_SHAPE(2, 2), 22, 28, 49, 64), 0);
        expect_close(ctx, rk_matmul_transposed(ctx, a, a), F64(RK_SHAPE(2, 2), 14, 32, 32, 77), 0);
        rk_tensor *rows = rk_reshape(ctx, a, RK_SHAPE(2, 1, 3));
        expect_close(ctx, rk_matmul_transposed(ctx, rows, rows), F64(RK_SHAPE(2, 1, 1), 14, 77), 0);
        rk_tensor *thin = rk_slice(ctx, a, 1, 0, 0);
        expect_close(ctx, rk_matmul_transposed(ctx, thin, thin), F64(RK_SHAPE(2, 2), 0, 0, 0, 0),
                     0);
    }
}

RANK_TEST(layout_rearranges_every_dtype) {
    for (rk_dtype dtype = 0; dtype < RK_DTYPES; dtype++) {
        rk_tensor *x = TENSOR(ctx, dtype, RK_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
        rk_tensor *last = rk_slice(ctx, x, -1, 2, 1);
        rk_tensor *second_row = rk_slice(ctx, x, 0, 1, 1);
        expect_close(ctx, rk_permute(ctx, x, (int[]){1, 0}), F64(RK_SHAPE(3, 2), 1, 4, 2, 5, 3, 6),
                     0);
        expect_close(ctx, rk_slice(ctx, second_row, 1, 1, 2), F64(RK_SHAPE(1, 2), 5, 6), 0);
        expect_close(ctx, rk_concat(ctx, (rk_tensor *[]){last, x}, 2, 1),
                     F64(RK_SHAPE(2, 4), 3, 1, 2, 3, 6, 4, 5, 6), 0);
    }
}

RANK_TEST(layout_keeps_integers_that_a_double_cannot_hold) {
    const int64_t odd = ((int64_t)1 << 53) + 1;
    rk_tensor *x = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SHAPE(2, 2),
                                  (int64_t[]){odd, INT64_MAX, -odd, 7});
    rk_tensor *column = rk_slice(ctx, rk_permute(ctx, x, (int[]){1, 0}), 1, 0, 1);
    int64_t got[6] = {0};
    rk_read(ctx, rk_concat(ctx, (rk_tensor *[]){x, column}, 2, 1), got);
    const int64_t wanted[] = {odd, INT64_MAX, odd, -odd, 7, INT64_MAX};
    expect_true(ctx, memcmp(got, wanted, sizeof got) == 0);
}

RANK_TEST(a_reshape_and_a_slice_of_rows_share_memory) {
    rk_tensor *x = one_to_six(ctx);
    rk_tensor *flat = rk_reshape_rest(ctx, x, RK_SCALAR);
    rk_fill(ctx, rk_slice(ctx, x, 0, 1, 1), 0);
    rk_fill(ctx, rk_slice(ctx, x, 1, 0, 1), 9);
    expect_close(ctx, flat, F64(RK_SHAPE(6), 1, 2, 3, 0, 0, 0), 0);
}

RANK_TEST(indices_select_rows_and_elements) {
    rk_tensor *x = one_to_six(ctx);
    expect_close(ctx, rk_take_rows(ctx, x, I64(RK_SHAPE(3), 1, 0, 1)),
                 F64(RK_SHAPE(3, 3), 4, 5, 6, 1, 2, 3, 4, 5, 6), 0);
    expect_close(ctx, rk_pick(ctx, x, I64(RK_SHAPE(2), RK_IGNORED_INDEX, 1)),
                 F64(RK_SHAPE(2), 0, 5), 0);
}

RANK_TEST(unfold_pads_with_zeros) {
    rk_tensor *image = rk_reshape(ctx, one_to_six(ctx), RK_SHAPE(1, 1, 2, 3));
    rk_window window = {.kernel = {2, 2}, .stride = {1, 2}, .padding = {0, 1}};
    expect_close(ctx, rk_unfold(ctx, image, window),
                 F64(RK_SHAPE(4, 1, 1, 2), 0, 2, 1, 3, 0, 5, 4, 6), 0);
}

RANK_TEST(an_index_out_of_range_is_an_error) {
    rk_tensor *x = one_to_six(ctx);
    rk_take_rows(ctx, x, I64(RK_SHAPE(1), 2));
    expect_failure(ctx, RK_INVALID, "index 2 is not between 0 and 1");
    rk_take_rows(ctx, x, I64(RK_SHAPE(1), RK_IGNORED_INDEX));
    expect_failure(ctx, RK_INVALID, "index -100");
    rk_pick(ctx, x, I64(RK_SHAPE(2), 0, -1));
    expect_failure(ctx, RK_INVALID, "index -1 is not between 0 and 2");
}

RANK_TEST(shapes_and_dtypes_that_do_not_fit_are_named) {
    rk_tensor *x = one_to_six(ctx);
    rk_tensor *pair = F64(RK_SHAPE(2), 1, 2);
    rk_tensor *integers = I64(RK_SHAPE(3), 0, 0, 0);
#define REFUSED(call, text) ((void)(call), expect_failure(ctx, RK_BAD_SHAPE, text))
    REFUSED(rk_add(ctx, x, pair), "add: shapes [2,3] and [2] do not fit");
    REFUSED(rk_mul(ctx, x, integers), "f64[2,3] and i64[3] differ in dtype");
    REFUSED(rk_tanh(ctx, integers), "i64[3] is not floating-point");
    REFUSED(rk_sum_to(ctx, x, RK_SHAPE(2)), "[2,3] does not reduce to [2]");
    REFUSED(rk_softmax(ctx, F64(RK_SCALAR, 1)), "a scalar has no last axis");
    REFUSED(rk_matmul(ctx, x, x), "cannot multiply f64[2,3] by f64[2,3]");
    REFUSED(rk_reshape(ctx, x, RK_SHAPE(4)), "[2,3] cannot become [4]");
    REFUSED(rk_reshape_rest(ctx, x, RK_SHAPE(4)), "[2,3] cannot become [4,1]");
    REFUSED(rk_reshape_rest(ctx, x, RK_SHAPE(0, 3)), "follows [0,3] cannot be deduced");
    REFUSED(rk_slice(ctx, x, 2, 0, 1), "has no axis 2");
    REFUSED(rk_slice(ctx, x, 1, 2, 2), "has no 2 entries from 2");
    REFUSED(rk_concat(ctx, (rk_tensor *[]){x, pair}, 2, 0), "cannot be joined on axis 0");
    REFUSED(rk_transfer_into(ctx, x, pair), "f64[2,3] does not fit f64[2]");
    REFUSED(rk_take_rows(ctx, x, pair), "i64 indices");
    REFUSED(rk_pick(ctx, x, integers), "an index for each row");
    REFUSED(rk_unfold(ctx, x, (rk_window){{1, 1}, {1, 1}, {0, 0}}), "cannot slide over");
    REFUSED(rk_alias(ctx, x, 5, RK_SHAPE(2)), "reaches outside");
    REFUSED(rk_item(ctx, x), "is not one number");
    REFUSED(rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(-1)), "negative extent");
    REFUSED(rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(INT64_MAX, 4)), "2^40 elements");
    rk_permute(ctx, x, (int[]){1, 1});
    expect_failure(ctx, RK_INVALID, "each axis of f64[2,3] once");
    rk_relu(ctx, NULL);
    expect_failure(ctx, RK_INVALID, "relu: an argument is not a tensor");
}

RANK_TEST(random_tensors_continue_their_generator) {
    rk_rng whole = rk_rng_for(1, "data");
    rk_rng pieces = whole;
    rk_tensor *all = rk_uniform(ctx, ctx->device, RK_I64, RK_SHAPE(600), &whole, 2, 5);
    rk_uniform(ctx, ctx->device, RK_I64, RK_SHAPE(100), &pieces, 2, 5);
    expect_close(ctx, rk_uniform(ctx, ctx->device, RK_I64, RK_SHAPE(500), &pieces, 2, 5),
                 rk_slice(ctx, all, 0, 100, 500), 0);
    expect_true(ctx, rk_item(ctx, rk_reduce_to(ctx, RK_MIN, all, RK_SCALAR)) == 2);
    expect_true(ctx, rk_item(ctx, rk_reduce_to(ctx, RK_MAX, all, RK_SCALAR)) == 4);
}

// Kernels stream in chunks, whose ends here fall inside the rows.
RANK_TEST(large_strided_tensors_are_walked_in_order) {
    enum { ROWS = 7, COLUMNS = 300 };
    rk_rng rng = rk_rng_for(1, "data");
    rk_tensor *x = rk_uniform(ctx, ctx->device, RK_I32, RK_SHAPE(ROWS, COLUMNS), &rng, 0, 1000);
    const double *values = rk_test_values(ctx, x);
    const double *turned = rk_test_values(ctx, rk_permute(ctx, x, (int[]){1, 0}));
    const double *sums = rk_test_values(ctx, rk_sum_to(ctx, x, RK_SHAPE(ROWS, 1)));
    for (int row = 0; row < ROWS && !rk_failed(ctx); row++) {
        double sum = 0;
        for (int column = 0; column < COLUMNS; column++) {
            expect_true(ctx, turned[column * ROWS + row] == values[row * COLUMNS + column]);
            sum += values[row * COLUMNS + column];
        }
        expect_true(ctx, sums[row] == sum);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_broadcasts),
        cmocka_unit_test(a_map_in_place_reads_a_part_of_its_output_as_it_was),
        cmocka_unit_test(functions_have_their_known_values),
        cmocka_unit_test(reductions_keep_the_named_axes),
        cmocka_unit_test(softmax_survives_large_and_masked_logits),
        cmocka_unit_test(matrices_multiply_in_both_precisions),
        cmocka_unit_test(layout_rearranges_every_dtype),
        cmocka_unit_test(layout_keeps_integers_that_a_double_cannot_hold),
        cmocka_unit_test(a_reshape_and_a_slice_of_rows_share_memory),
        cmocka_unit_test(indices_select_rows_and_elements),
        cmocka_unit_test(unfold_pads_with_zeros),
        cmocka_unit_test(an_index_out_of_range_is_an_error),
        cmocka_unit_test(shapes_and_dtypes_that_do_not_fit_are_named),
        cmocka_unit_test(random_tensors_continue_their_generator),
        cmocka_unit_test(large_strided_tensors_are_walked_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
