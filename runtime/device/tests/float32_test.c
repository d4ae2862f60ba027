// The CPU's own ways with float32, against the same work done plainly.
#include <math.h>
#include <string.h>

#include "runtime/tests/testing.h"

static rk_tensor *in_f64(rk_context *ctx, const rk_tensor *x) {
    return x ? rk_expand(ctx, x, RK_F64, x->shape) : NULL;
}

// Small whole numbers, whose sums are exact in any order.
static rk_tensor *whole_numbers(rk_context *ctx, rk_shape shape, rk_rng *rng) {
    return rk_expand(ctx, rk_uniform(ctx, ctx->device, RK_I32, shape, rng, -9, 9), RK_F32, shape);
}

static void expect_within_one_unit(rk_context *ctx, rk_formula formula, const rk_tensor *x) {
    const rk_tensor *wide = in_f64(ctx, x);
    float *actual = RK_NEW(ctx, float, rk_count(x));
    double *exact = RK_NEW(ctx, double, rk_count(x));
    rk_read(ctx, rk_map(ctx, formula, (rk_operands){.a = x, .b = x}), actual);
    rk_read(ctx, rk_map(ctx, formula, (rk_operands){.a = wide, .b = wide}), exact);
    for (int64_t i = 0; i < rk_count(x) && !rk_failed(ctx); i++) {
        const float nearest = (float)exact[i];
        const float other = nextafterf(nearest, exact[i] > nearest ? INFINITY : -INFINITY);
        if (isnan(nearest) ? !isnan(actual[i]) : actual[i] != nearest && actual[i] != other)
            rk_fail(ctx, RK_ASSERTION, "%s gives %.9g for %.9g", rk_formula_label(formula),
                    actual[i], exact[i]);
    }
}

RANK_TEST(functions_give_a_neighbour_of_the_exact_value) {
    rk_rng rng = rk_rng_for(0, "arguments");
    const rk_formula formulas[] = {RK_EXP, RK_TANH, RK_GELU};
    const double limits[] = {1e-30, 1e-3, 1, 16, 120, 1e30};
    for (int i = 0; i < RK_LENGTH(formulas); i++) {
        expect_within_one_unit(
            ctx, formulas[i], TENSOR(ctx, RK_F32, RK_SHAPE(5), 0, NAN, INFINITY, -INFINITY, 1e-44));
        for (const double *limit = limits; limit < limits + RK_LENGTH(limits); limit++)
            expect_within_one_unit(
                ctx, formulas[i],
                rk_uniform(ctx, ctx->device, RK_F32, RK_SHAPE(20001), &rng, -*limit, *limit));
    }
}

// Backward takes the products with one operand transposed.
static void check_product(rk_context *ctx, int64_t m, int64_t n, int64_t k, rk_rng *rng) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *a[2] = {whole_numbers(ctx, RK_SHAPE(2, m, k), rng)};
    rk_tensor *b[2] = {whole_numbers(ctx, RK_SHAPE(2, k, n), rng)};
    rk_tensor *gradients[2] = {whole_numbers(ctx, RK_SHAPE(2, m, n), rng)};
    rk_tensor *products[2] = {0};
    a[1] = in_f64(ctx, a[0]);
    b[1] = in_f64(ctx, b[0]);
    gradients[1] = in_f64(ctx, gradients[0]);
    for (int i = 0; i < 2 && !rk_failed(ctx); i++) {
        a[i]->requires_grad = b[i]->requires_grad = true;
        products[i] = rk_matmul(ctx, a[i], b[i]);
    }
    if (rk_backward_from(ctx, products, gradients, 2) == RK_OK) {
        expect_close(ctx, products[0], products[1], 0);
        expect_close(ctx, a[0]->grad, a[1]->grad, 0);
        expect_close(ctx, b[0]->grad, b[1]->grad, 0);
    }
    rk_scope_close(ctx, scope);
}

RANK_TEST(products_are_exact_at_every_edge_of_a_tile_and_a_block) {
    rk_rng rng = rk_rng_for(0, "matrices");
    for (int size = 1; size <= 33; size++)
        check_product(ctx, size, 34 - size, 1 + size % 11, &rng);
    check_product(ctx, 517, 19, 50, &rng);
    check_product(ctx, 50, 517, 19, &rng);
    check_product(ctx, 19, 50, 517, &rng);
    check_product(ctx, 257, 263, 270, &rng);
}

RANK_TEST(broadcasts_and_reductions_cover_every_element) {
    rk_rng rng = rk_rng_for(0, "shapes");
    for (int round = 0; round < 200; round++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_shape whole = {.axes = 3};
        rk_shape part = whole;
        for (int axis = 0; axis < 3; axis++) {
            whole.extent[axis] = 1 + rk_rng_below(&rng, axis == round % 3 ? 600 : 7);
            part.extent[axis] = round >> axis & 1 ? whole.extent[axis] : 1;
        }
        rk_tensor *x = whole_numbers(ctx, whole, &rng);
        rk_tensor *y = whole_numbers(ctx, part, &rng);
        rk_tensor *difference = rk_sub(ctx, x, y);
        expect_close(ctx, difference, rk_sub(ctx, in_f64(ctx, x), in_f64(ctx, y)), 0);
        for (rk_reduction how = RK_SUM; how <= RK_SUM_OF_SQUARES; how++)
            expect_close(ctx, rk_reduce_to(ctx, how, x, part),
                         rk_reduce_to(ctx, how, in_f64(ctx, x), part), 0);
        rk_scope_close(ctx, scope);
    }
}

RANK_TEST(any_operand_may_be_broadcast_along_any_axis) {
    rk_rng rng = rk_rng_for(0, "operands");
    for (int round = 0; round < 500; round++) {
        rk_scope scope = rk_scope_open(ctx);
        const rk_shape whole = RK_SHAPE(2, 3, 1 + round % 2, 2, 1 + rk_rng_below(&rng, 20));
        rk_tensor *x[3];
        for (int i = 0; i < 3; i++) {
            rk_shape part = whole;
            for (int axis = 0; axis < part.axes; axis++)
                if (rk_rng_below(&rng, 3) == 0)
                    part.extent[axis] = 1;
            x[i] = whole_numbers(ctx, part, &rng);
        }
        expect_close(ctx, rk_mul_add(ctx, x[0], x[1], x[2]),
                     rk_mul_add(ctx, in_f64(ctx, x[0]), in_f64(ctx, x[1]), in_f64(ctx, x[2])), 0);
        rk_scope_close(ctx, scope);
    }
}

// The batch is large enough to be cut into pieces. Each image alone, in float64, is not.
static void check_pieces(rk_context *ctx, rk_shape images, bool has_bias, rk_window window) {
    enum { FILTERS = 4 };
    rk_rng rng = rk_rng_for(0, "images");
    const int batch = (int)images.extent[0];
    const rk_shape shapes[] = {
        images, RK_SHAPE(FILTERS, images.extent[1], window.kernel[0], window.kernel[1]),
        RK_SHAPE(FILTERS)};
    rk_tensor *cut[3] = {0};
    rk_tensor *single[3] = {0};
    rk_tensor **each = RK_NEW(ctx, rk_tensor *, batch);
    for (int i = 0; i < 2 + has_bias; i++) {
        cut[i] = whole_numbers(ctx, shapes[i], &rng);
        single[i] = in_f64(ctx, cut[i]);
        if (rk_failed(ctx))
            return;
        cut[i]->requires_grad = single[i]->requires_grad = true;
    }
    for (int i = 0; i < batch; i++)
        each[i] = rk_convolve(ctx, rk_slice(ctx, single[0], 0, i, 1), single[1], single[2], window);
    rk_tensor *outputs[] = {rk_convolve(ctx, cut[0], cut[1], cut[2], window),
                            rk_concat(ctx, each, batch, 0)};
    rk_tensor *gradient = outputs[0] ? whole_numbers(ctx, outputs[0]->shape, &rng) : NULL;
    if (rk_backward_from(ctx, outputs, (rk_tensor *[]){gradient, in_f64(ctx, gradient)}, 2) !=
        RK_OK)
        return;
    expect_true(ctx, strcmp(outputs[0]->node->name, "convolution") == 0);
    expect_close(ctx, outputs[0], outputs[1], 0);
    for (int i = 0; i < 2 + has_bias; i++)
        expect_close(ctx, cut[i]->grad, single[i]->grad, 0);
}

// A piece has one of the larger images, and three of the smaller ones, except for the last.
RANK_TEST(a_convolution_in_pieces_is_that_of_each_image) {
    check_pieces(ctx, RK_SHAPE(11, 5, 40, 40), true, (rk_window){{3, 5}, {1, 2}, {1, 2}});
    check_pieces(ctx, RK_SHAPE(20, 32, 19, 11), false, (rk_window){{3, 3}, {2, 1}, {1, 1}});
}

RANK_TEST(a_convolution_in_pieces_refuses_a_bias_of_another_dtype) {
    rk_convolve(ctx, rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(16, 1, 64, 64), 1),
                rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(1, 1, 3, 3), 1),
                rk_full(ctx, ctx->device, RK_F64, RK_SHAPE(1), 1),
                (rk_window){{3, 3}, {1, 1}, {1, 1}});
    expect_failure(ctx, RK_BAD_SHAPE, "differ in dtype");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_give_a_neighbour_of_the_exact_value),
        cmocka_unit_test(products_are_exact_at_every_edge_of_a_tile_and_a_block),
        cmocka_unit_test(broadcasts_and_reductions_cover_every_element),
        cmocka_unit_test(any_operand_may_be_broadcast_along_any_axis),
        cmocka_unit_test(a_convolution_in_pieces_is_that_of_each_image),
        cmocka_unit_test(a_convolution_in_pieces_refuses_a_bias_of_another_dtype),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
