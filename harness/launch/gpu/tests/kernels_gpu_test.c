// Every kernel of the cuda device against the CPU's, on seeded random shapes.
#include <math.h>
#include <string.h>

#include "harness/launch/gpu/tests/support.h"

enum { GUARD = 300, GUARD_VALUE = 77 };

static const rk_dtype floating[] = {RK_F32, RK_F64, RK_BF16, RK_F16};

// A result on the CPU, and room for it on the GPU between two guards that must stay as they are.
typedef struct {
    rk_tensor *cpu, *gpu, *guarded;
} results;

static results new_results(rk_context *ctx, rk_dtype dtype, rk_shape shape) {
    rk_tensor *guarded = rk_full(ctx, ctx->device, dtype,
                                 RK_SHAPE(rk_shape_count(shape) + GUARD + GUARD), GUARD_VALUE);
    return (results){rk_empty(ctx, ctx->host, dtype, shape), rk_alias(ctx, guarded, GUARD, shape),
                     guarded};
}

// Each element within `units` rounding units of the larger of its own size and `scale`.
static void expect_alike(rk_context *ctx, const char *what, const rk_tensor *gpu,
                         const rk_tensor *cpu, double units, double scale) {
    const double *got = rk_test_values(ctx, gpu);
    const double *wanted = rk_test_values(ctx, cpu);
    for (int64_t i = 0; got && wanted && i < rk_count(cpu); i++) {
        double allowed = units * rk_dtype_epsilon(cpu->dtype) * fmax(scale, fabs(wanted[i]));
        bool alike = isfinite(wanted[i])
                         ? fabs(got[i] - wanted[i]) <= allowed
                         : got[i] == wanted[i] || (isnan(got[i]) && isnan(wanted[i]));
        if (!rk_require(ctx, alike, RK_ASSERTION,
                        "%s, element %lld of %s: %.17g, and on the CPU %.17g", what, (long long)i,
                        rk_tensor_label(cpu).text, got[i], wanted[i]))
            return;
    }
}

static void expect_results(rk_context *ctx, const char *what, results out, double units,
                           double scale) {
    expect_alike(ctx, what, out.gpu, out.cpu, units, scale);
    rk_tensor *intact = rk_full(ctx, ctx->host, RK_F64, RK_SHAPE(GUARD), GUARD_VALUE);
    expect_close(ctx, rk_alias(ctx, out.guarded, 0, RK_SHAPE(GUARD)), intact, 0);
    expect_close(ctx, rk_alias(ctx, out.guarded, GUARD + rk_count(out.cpu), RK_SHAPE(GUARD)),
                 intact, 0);
}

static rk_tensor *on_gpu(rk_context *ctx, const rk_tensor *x) {
    return rk_copy_to(ctx, x, ctx->device);
}

static rk_tensor *random_values(rk_context *ctx, rk_dtype dtype, rk_shape shape, rk_rng *rng) {
    return rk_uniform(ctx, ctx->host, dtype, shape, rng, -4, 4);
}

static rk_shape random_shape(rk_rng *rng) {
    rk_shape shape = {.axes = rk_rng_below(rng, RK_MAX_AXES + 1)};
    static const int longest[] = {1, 3000, 70, 20, 9, 6, 4};
    for (int axis = 0; axis < shape.axes; axis++)
        shape.extent[axis] = 1 + rk_rng_below(rng, longest[shape.axes]);
    return shape;
}

static rk_shape with_some_axes_of_one(rk_shape shape, rk_rng *rng) {
    for (int axis = 0; axis < shape.axes; axis++)
        shape.extent[axis] = rk_rng_below(rng, 2) ? shape.extent[axis] : 1;
    return shape;
}

static void check_map(rk_context *ctx, rk_formula formula, results out, rk_tensor *const in[3]) {
    rk_map_into(ctx, out.cpu, formula, (rk_operands){in[0], in[1], in[2], 0.75, 0.5});
    rk_map_into(
        ctx, out.gpu, formula,
        (rk_operands){on_gpu(ctx, in[0]), on_gpu(ctx, in[1]), on_gpu(ctx, in[2]), 0.75, 0.5});
    // The two maths libraries differ in the last bits of a double. All else is IEEE arithmetic.
    bool by_library = formula == RK_EXP || formula == RK_LOG || formula == RK_TANH ||
                      formula == RK_GELU || formula == RK_GELU_GRAD;
    expect_results(ctx, rk_formula_label(formula), out, by_library ? 16 : 0, 1);
}

static const rk_formula formulas[] = {
#define LIST(name, ...) RK_##name,
    RK_FORMULAS(LIST)
#undef LIST
};

GPU_TEST(every_formula_broadcasts_and_converts_as_on_the_cpu) {
    rk_rng rng = rk_rng_for(0, "maps");
    for (int round = 0; round < 12 * RK_LENGTH(formulas) && !rk_failed(ctx); round++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_shape shape = random_shape(&rng);
        rk_tensor *in[3];
        for (int i = 0; i < 3; i++)
            in[i] = random_values(ctx, rk_rng_below(&rng, RK_DTYPES),
                                  with_some_axes_of_one(shape, &rng), &rng);
        check_map(ctx, formulas[round % RK_LENGTH(formulas)],
                  new_results(ctx, rk_rng_below(&rng, RK_DTYPES), shape), in);
        rk_scope_close(ctx, scope);
    }
}

GPU_TEST(extreme_values_go_through_every_formula_as_on_the_cpu) {
    rk_tensor *extremes = rk_copy_to(
        ctx, TENSOR(ctx, RK_F64, RK_SHAPE(7), NAN, INFINITY, -INFINITY, 0, 1e30, -1e30, 1e-42),
        ctx->host);
    rk_tensor *in[] = {rk_reshape(ctx, extremes, RK_SHAPE(7, 1, 1)),
                       rk_reshape(ctx, extremes, RK_SHAPE(7, 1)), extremes};
    for (int i = 0; i < RK_LENGTH(formulas); i++)
        for (rk_dtype dtype = 0; dtype < RK_DTYPES; dtype++)
            check_map(ctx, formulas[i], new_results(ctx, dtype, RK_SHAPE(7, 7, 7)), in);
}

GPU_TEST(large_integers_keep_every_bit) {
    const int64_t odd = ((int64_t)1 << 53) + 1;
    const int64_t values[] = {odd, INT64_MAX, INT64_MIN};
    const int64_t sums[] = {2 * odd, INT64_MAX, INT64_MIN};
    int64_t got[3] = {0};
    rk_tensor *x = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SHAPE(3), values);
    rk_read(
        ctx,
        rk_map(ctx, RK_MAXIMUM, (rk_operands){.a = rk_expand(ctx, x, RK_I64, RK_SHAPE(3)), .b = x}),
        got);
    expect_true(ctx, memcmp(got, values, sizeof got) == 0);
    rk_read(ctx, rk_map(ctx, RK_ADD, (rk_operands){.a = x, .b = x}), got);
    expect_true(ctx, memcmp(got, sums, sizeof got) == 0);
}

GPU_TEST(random_draws_fill_more_than_one_grid_as_on_the_cpu) {
    rk_shape shape = RK_SHAPE((1 << 20) + 777);
    rk_rng here = {.key = 5, .counter = (uint64_t)1 << 40};
    rk_rng there = here;
    expect_close(ctx, rk_uniform(ctx, ctx->device, RK_F32, shape, &there, -1, 1),
                 rk_uniform(ctx, ctx->host, RK_F32, shape, &here, -1, 1), 0);
}

GPU_TEST(strided_outputs_and_inputs_are_laid_out_as_on_the_cpu) {
    rk_rng rng = rk_rng_for(0, "layout");
    rk_tensor *sides[] = {random_values(ctx, RK_F32, RK_SHAPE(3, 5, 7, 11), &rng), NULL};
    sides[1] = on_gpu(ctx, sides[0]);
    for (int i = 0; i < 2; i++) {
        rk_tensor *turned = rk_permute(ctx, sides[i], (const int[]){2, 0, 3, 1});
        sides[i] = rk_concat(ctx, (rk_tensor *[]){rk_slice(ctx, turned, 2, 3, 4), turned}, 2, 2);
    }
    expect_close(ctx, sides[1], sides[0], 0);
}

// Eighths sum exactly in any order, so a lost or doubled element cannot hide behind a tolerance.
static void check_reduction(rk_context *ctx, rk_shape shape, rk_shape kept, rk_rng *rng) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *whole = rk_uniform(ctx, ctx->host, RK_I32, shape, rng, -4000, 4000);
    rk_tensor *x =
        rk_scale(ctx, rk_expand(ctx, whole, rk_rng_below(rng, 2) ? RK_F32 : RK_F64, shape), 0.125);
    rk_tensor *there = on_gpu(ctx, x);
    for (rk_reduction how = RK_SUM; how <= RK_SUM_OF_SQUARES; how++) {
        results out = new_results(ctx, rk_rng_below(rng, RK_DTYPES), kept);
        rk_reduce_into(ctx, out.cpu, how, x);
        rk_reduce_into(ctx, out.gpu, how, there);
        expect_results(ctx, rk_label_of("reduction %d of %s", how, rk_shape_label(shape).text).text,
                       out, 0, 0);
    }
    rk_scope_close(ctx, scope);
}

GPU_TEST(reductions_over_any_axes_are_the_cpus) {
    rk_rng rng = rk_rng_for(0, "reductions");
    for (int round = 0; round < 60 && !rk_failed(ctx); round++) {
        rk_shape shape = random_shape(&rng);
        check_reduction(ctx, shape, with_some_axes_of_one(shape, &rng), &rng);
    }
    check_reduction(ctx, RK_SHAPE(3, 0), RK_SHAPE(3, 1), &rng);
    // Long enough to be cut into pieces, in each layout.
    check_reduction(ctx, RK_SHAPE(300007), RK_SCALAR, &rng);
    check_reduction(ctx, RK_SHAPE(3, 50021), RK_SHAPE(3, 1), &rng);
    check_reduction(ctx, RK_SHAPE(3001, 67), RK_SHAPE(67), &rng);
    check_reduction(ctx, RK_SHAPE(101, 5, 331), RK_SHAPE(5, 1), &rng);
}

GPU_TEST(a_reduction_repeats_its_bits_and_keeps_a_nan) {
    rk_rng rng = rk_rng_for(0, "repeats");
    rk_tensor *x = rk_map(
        ctx, RK_EXP,
        (rk_operands){.a = rk_uniform(ctx, ctx->device, RK_F64, RK_SHAPE(100003), &rng, -9, 9)});
    rk_tensor *first = rk_reduce_to(ctx, RK_SUM, x, RK_SCALAR);
    for (int i = 0; i < 5; i++)
        expect_close(ctx, rk_reduce_to(ctx, RK_SUM, x, RK_SCALAR), first, 0);
    rk_fill(ctx, rk_alias(ctx, x, 54321, RK_SCALAR), NAN);
    for (rk_reduction how = RK_SUM; how <= RK_SUM_OF_SQUARES; how++)
        expect_true(ctx, isnan(rk_item(ctx, rk_reduce_to(ctx, how, x, RK_SCALAR))));
}

// k terms of at most 16 are off by at most k rounding units of their sum's bound. TF32's unit is
// 8,192 times as large.
GPU_TEST(matrix_products_in_every_form_have_full_precision) {
    rk_rng rng = rk_rng_for(0, "products");
    for (int round = 0; round < 80 && !rk_failed(ctx); round++) {
        rk_product product = {1 + rk_rng_below(&rng, 3),
                              1 + rk_rng_below(&rng, 70),
                              1 + rk_rng_below(&rng, 70),
                              round < 16 ? 0 : 1 + rk_rng_below(&rng, 16),
                              round & 1,
                              round & 2};
        rk_dtype dtype = floating[round / 4 % RK_LENGTH(floating)];
        rk_tensor *a =
            random_values(ctx, dtype, RK_SHAPE(product.batches, product.m, product.k), &rng);
        rk_tensor *b =
            random_values(ctx, dtype, RK_SHAPE(product.batches, product.k, product.n), &rng);
        results out = new_results(ctx, dtype, RK_SHAPE(product.batches, product.m, product.n));
        rk_tensor *sides[2][3] = {{out.cpu, a, b}, {out.gpu, on_gpu(ctx, a), on_gpu(ctx, b)}};
        for (int i = 0; i < 2 && !rk_failed(ctx); i++) {
            rk_view views[] = {rk_view_of(sides[i][0]), rk_view_of(sides[i][1]),
                               rk_view_of(sides[i][2])};
            rk_device *device = sides[i][0]->device;
            rk_kernel_done(
                ctx, device,
                device->kernels->matmul(device, &views[0], &views[1], &views[2], &product));
        }
        if (rk_dtype_is_half(dtype)) // summed in float32, and rounded once
            expect_results(ctx, "matmul", out, 1, 1);
        else
            expect_results(ctx, "matmul", out, (double)product.k, 16 * (double)product.k);
    }
}

typedef struct {
    rk_window window;
    rk_tensor *indices;
} indexing;

// Forward and backward on both devices. The gradients are small whole numbers, which sum exactly.
static void check_both_ways(rk_context *ctx, const char *what, rk_tensor *x, indexing how,
                            rk_tensor *(*operation)(rk_context *, rk_tensor *, indexing)) {
    rk_tensor *inputs[] = {x, on_gpu(ctx, x)};
    rk_tensor *outputs[2] = {NULL};
    for (int i = 0; i < 2 && !rk_failed(ctx); i++) {
        rk_rng rng = rk_rng_for(0, what);
        inputs[i]->requires_grad = true;
        outputs[i] = operation(ctx, inputs[i], how);
        if (!outputs[i])
            return;
        rk_tensor *weights =
            rk_uniform(ctx, inputs[i]->device, RK_I32, outputs[i]->shape, &rng, -9, 9);
        rk_tensor *weighted =
            rk_mul(ctx, outputs[i], rk_expand(ctx, weights, x->dtype, outputs[i]->shape));
        rk_backward(ctx, rk_sum_to(ctx, weighted, RK_SCALAR));
    }
    if (rk_failed(ctx))
        return;
    expect_alike(ctx, what, outputs[1], outputs[0], 0, 0);
    expect_alike(ctx, what, inputs[1]->grad, inputs[0]->grad, 0, 0);
}

static rk_tensor *unfold(rk_context *ctx, rk_tensor *x, indexing how) {
    return rk_unfold(ctx, x, how.window);
}

static rk_tensor *take_rows(rk_context *ctx, rk_tensor *x, indexing how) {
    return rk_take_rows(ctx, x, rk_to(ctx, how.indices, x->device));
}

static rk_tensor *pick(rk_context *ctx, rk_tensor *x, indexing how) {
    return rk_pick(ctx, x, rk_to(ctx, how.indices, x->device));
}

GPU_TEST(patches_and_their_gradients_are_the_cpus) {
    rk_rng rng = rk_rng_for(0, "patches");
    for (int round = 0; round < 40; round++) {
        indexing how = {0};
        rk_shape images = RK_SHAPE(rk_rng_below(&rng, 3), 1 + rk_rng_below(&rng, 3), 0, 0);
        for (int side = 0; side < 2; side++) {
            how.window.kernel[side] = 1 + rk_rng_below(&rng, 4);
            how.window.stride[side] = 1 + rk_rng_below(&rng, 5);
            how.window.padding[side] = rk_rng_below(&rng, 4);
            images.extent[2 + side] = 4 + rk_rng_below(&rng, 8);
        }
        check_both_ways(ctx, "unfold",
                        random_values(ctx, floating[round % RK_LENGTH(floating)], images, &rng),
                        how, unfold);
    }
}

GPU_TEST(look_ups_and_their_gradients_are_the_cpus) {
    rk_rng rng = rk_rng_for(0, "look-ups");
    for (int round = 0; round < 12; round++) {
        int64_t count = round == 0 ? 0 : 1 + rk_rng_below(&rng, 600);
        int64_t range = 1 + rk_rng_below(&rng, 150);
        rk_dtype dtype = floating[round % RK_LENGTH(floating)];
        indexing how = {
            .indices = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(count), &rng, 0, (double)range)};
        check_both_ways(ctx, "take_rows",
                        random_values(ctx, dtype, RK_SHAPE(range, 1 + round), &rng), how,
                        take_rows);
        rk_fill(ctx, rk_slice(ctx, how.indices, 0, 0, count / 3), RK_IGNORED_INDEX);
        check_both_ways(ctx, "pick", random_values(ctx, dtype, RK_SHAPE(count, range), &rng), how,
                        pick);
    }
}

GPU_TEST(the_earliest_bad_index_fails_its_own_rank_at_the_next_read, .world_size = 2) {
    rk_tensor *table = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(5, 2), 1);
    rk_tensor *indices = rk_full(ctx, ctx->device, RK_I64, RK_SHAPE(900), 4);
    if (ctx->rank == 1) {
        rk_fill(ctx, rk_slice(ctx, indices, 0, 512, 1), -7);
        rk_fill(ctx, rk_slice(ctx, indices, 0, 300, 1), 1e12);
    }
    rk_tensor *total = rk_sum_to(ctx, rk_take_rows(ctx, table, indices), RK_SCALAR);
    rk_all_reduce(ctx, ctx->world, total, RK_SUM);
    if (ctx->rank == 1 && expect_true(ctx, total)) { // which would pass an earlier failure on
        rk_item(ctx, total);
        expect_failure(ctx, RK_INVALID, "index 1000000000000 is not between 0 and 4");
    }
    expect_true(ctx, rk_item(ctx, total) == 2 * (900 + 898));
}

static void look_up_badly(rk_context *ctx, void *user) {
    (void)user;
    rk_take_rows(ctx, TENSOR(ctx, RK_F32, RK_SHAPE(1, 1), 1), TENSOR(ctx, RK_I64, RK_SHAPE(1), 1));
}

static void a_bad_index_fails_a_rank_that_never_reads(void **state) {
    assert_string_equal(rk_test_gpu_job(state, (rk_job){.main = look_up_badly}).message,
                        "rank 0: index 1 is not between 0 and 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_formula_broadcasts_and_converts_as_on_the_cpu),
        cmocka_unit_test(extreme_values_go_through_every_formula_as_on_the_cpu),
        cmocka_unit_test(large_integers_keep_every_bit),
        cmocka_unit_test(random_draws_fill_more_than_one_grid_as_on_the_cpu),
        cmocka_unit_test(strided_outputs_and_inputs_are_laid_out_as_on_the_cpu),
        cmocka_unit_test(reductions_over_any_axes_are_the_cpus),
        cmocka_unit_test(a_reduction_repeats_its_bits_and_keeps_a_nan),
        cmocka_unit_test(matrix_products_in_every_form_have_full_precision),
        cmocka_unit_test(patches_and_their_gradients_are_the_cpus),
        cmocka_unit_test(look_ups_and_their_gradients_are_the_cpus),
        cmocka_unit_test(the_earliest_bad_index_fails_its_own_rank_at_the_next_read),
        cmocka_unit_test(a_bad_index_fails_a_rank_that_never_reads),
    };
    return cmocka_run_group_tests(tests, rk_test_open_gpus, rk_test_close_gpus);
}
