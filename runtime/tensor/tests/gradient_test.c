// Every differentiable operation against finite differences, on full and on empty tensors.
#include "runtime/tensor/tests/gradient_check.h"
#include "runtime/tests/testing.h"

typedef struct {
    rk_tensor *a, *b;
    int64_t n, m;
} operands;

// Indices of this shape, with repeats, and with every third ignored if `masked`.
static rk_tensor *indices(rk_context *ctx, rk_shape shape, int64_t range, bool masked) {
    int64_t *values = RK_NEW(ctx, int64_t, rk_shape_count(shape));
    for (int64_t i = 0; values && i < rk_shape_count(shape); i++)
        values[i] = masked && i % 3 == 2 ? RK_IGNORED_INDEX : (i * i + 1) % range;
    return rk_tensor_from(ctx, ctx->device, RK_I64, shape, values);
}

static rk_tensor *storage_for(rk_context *ctx, const rk_tensor *x) {
    return rk_empty(ctx, ctx->devices[1], RK_F64, RK_SHAPE(rk_count(x)));
}

static rk_tensor *times_its_tanh(rk_context *ctx, rk_tensor *x) {
    return rk_mul(ctx, x, rk_tanh(ctx, x));
}

// X(name, a's shape, b's shape, expression). Each runs with several values of n and m.
// clang-format off
#define S RK_SHAPE
#define UNUSED RK_SHAPE(-1)
#define OPERATIONS(X)                                                                              \
    X(add,               S(n, m),       S(n, m),    rk_add(ctx, a, b))                             \
    X(add_a_row,         S(n, m),       S(m),       rk_add(ctx, a, b))                             \
    X(sub_both_widened,  S(n, 1, 2),    S(m, 1),    rk_sub(ctx, a, b))                             \
    X(sub_from_scalar,   RK_SCALAR,     S(n, m),    rk_sub(ctx, a, b))                             \
    X(mul,               S(n, m),       S(n, m),    rk_mul(ctx, a, b))                             \
    X(mul_both_widened,  S(m, 1),       S(n, 1, 2), rk_mul(ctx, a, b))                             \
    X(mul_by_itself,     S(n, m),       UNUSED,     rk_mul(ctx, a, a))                             \
    X(mul_add,           S(n, m),       S(m),       rk_mul_add(ctx, a, b, rk_tanh(ctx, b)))        \
    X(scale,             S(n, m),       UNUSED,     rk_scale(ctx, a, -2.5))                        \
    X(rsqrt,             S(n, m),       UNUSED,     rk_rsqrt(ctx, a, 1.5))                         \
    X(relu,              S(n, m, 2),    UNUSED,     rk_relu(ctx, a))                               \
    X(tanh,              S(n, m),       UNUSED,     rk_tanh(ctx, a))                               \
    X(gelu,              S(n, m),       UNUSED,     rk_gelu(ctx, a))                               \
    X(sum_to_scalar,     S(n, m),       UNUSED,     rk_sum_to(ctx, a, RK_SCALAR))                  \
    X(sum_to_channels,   S(n, m, 2),    UNUSED,     rk_sum_to(ctx, a, S(m, 1)))                    \
    X(mean_to_rows,      S(n, m),       UNUSED,     rk_mean_to(ctx, a, S(n, 1)))                   \
    X(mean_to_channels,  S(n, m, 2),    UNUSED,     rk_mean_to(ctx, a, S(m, 1)))                   \
    X(standardize,       S(n, m, 3),    UNUSED,     rk_standardize(ctx, a, S(m, 1), 0.1, &(rk_moments){0})) \
    X(softmax,           S(n, 2, m),    UNUSED,     rk_softmax(ctx, a))                            \
    X(log_softmax,       S(n, 2, m),    UNUSED,     rk_log_softmax(ctx, a))                        \
    X(matmul,            S(n, m),       S(m, 4),    rk_matmul(ctx, a, b))                          \
    X(matmul_batched,    S(n, 2, 4),    S(n, 4, m), rk_matmul(ctx, a, b))                          \
    X(transposed,        S(n, m),       S(4, m),    rk_matmul_transposed(ctx, a, b))               \
    X(transposed_batched, S(n, 2, 4),   S(n, m, 4), rk_matmul_transposed(ctx, a, b))               \
    X(project,           S(n, 2, m),    S(4, m),    rk_project(ctx, a, b, NULL))                   \
    X(project_with_bias, S(m, m),       S(m),       rk_project(ctx, a, a, b))                      \
    X(reshape,           S(n, m, 2),    UNUSED,     rk_reshape(ctx, a, S(2 * n, m)))               \
    X(permute,           S(n, m, 4),    UNUSED,     rk_permute(ctx, a, (int[]){1, 2, 0}))          \
    X(slice_rows,        S(n + 2, m),   UNUSED,     rk_slice(ctx, a, 0, 1, n))                     \
    X(slice_columns,     S(n, m + 2),   UNUSED,     rk_slice(ctx, a, -1, 2, m))                    \
    X(concat_rows,       S(n, m),       S(1, m),    rk_concat(ctx, (rk_tensor *[]){a, b}, 2, 0))   \
    X(concat_repeated,   S(n, m),       S(n, 2),    rk_concat(ctx, (rk_tensor *[]){a, b, a}, 3, -1)) \
    X(to,                S(n, m),       UNUSED,     rk_to(ctx, a, ctx->devices[1]))                \
    X(to_where_it_is,    S(n, m),       UNUSED,     rk_to(ctx, a, ctx->device))                    \
    X(transfer_into,     S(n, m),       UNUSED,     rk_transfer_into(ctx, a, storage_for(ctx, a))) \
    X(take_rows,         S(4, m),       UNUSED,     rk_take_rows(ctx, a, indices(ctx, S(n, 3), 4, false))) \
    X(pick,              S(n, m, 4),    UNUSED,     rk_pick(ctx, a, indices(ctx, S(n, m), 4, true))) \
    X(unfold,            S(n, m, 3, 3), UNUSED,     rk_unfold(ctx, a, (rk_window){{2, 2}, {1, 1}, {0, 0}})) \
    X(unfold_padded,     S(n, 2, m, 4), UNUSED,     rk_unfold(ctx, a, (rk_window){{2, 3}, {1, 2}, {1, 2}})) \
    X(diamond,           S(n, m),       S(m),       times_its_tanh(ctx, rk_add(ctx, a, b)))

#define DEFINE_TEST(name, a_shape, b_shape, ...)                                                   \
    static rk_tensor *apply_##name(rk_context *ctx, void *user) {                                  \
        const operands *given = user;                                                              \
        __attribute__((unused)) rk_tensor *a = given->a, *b = given->b;                            \
        __attribute__((unused)) int64_t n = given->n, m = given->m;                                \
        return __VA_ARGS__;                                                                        \
    }                                                                                              \
    RANK_TEST(gradient_of_##name, .devices = 2) {                                                  \
        for (int i = 0; i < RK_LENGTH(sizes); i++) {                                               \
            __attribute__((unused)) int64_t n = sizes[i][0], m = sizes[i][1];                      \
            check(ctx, apply_##name, a_shape, b_shape, sizes[i]);                                  \
        }                                                                                          \
    }
#define LIST_TEST(name, ...) cmocka_unit_test(gradient_of_##name),
// clang-format on

static const int64_t sizes[][2] = {{2, 3}, {1, 1}, {0, 3}, {2, 0}, {0, 0}};

static void check(rk_context *ctx, rk_test_function apply, rk_shape a, rk_shape b,
                  const int64_t size[2]) {
    if (rk_failed(ctx))
        return;
    bool binary = rk_shape_is_valid(b);
    operands given = {rk_test_leaf(ctx, a, 1), binary ? rk_test_leaf(ctx, b, 2) : NULL, size[0],
                      size[1]};
    if (!rk_test_gradients(ctx, apply, &given, (rk_tensor *[]){given.a, given.b}, binary ? 2 : 1))
        rk_error_prefix(&ctx->error, "with a %s", rk_shape_label(a).text);
}

OPERATIONS(DEFINE_TEST)

static rk_tensor *slightly_too_large(rk_context *ctx, rk_tensor *gradient, void *user) {
    (void)user;
    return rk_scale(ctx, gradient, 1 + 1e-5);
}

static rk_tensor *tanh_with_a_wrong_derivative(rk_context *ctx, void *x) {
    return rk_filter_gradient(ctx, rk_tanh(ctx, x), slightly_too_large, NULL);
}

RANK_TEST(the_checker_rejects_a_wrong_or_absent_gradient) {
    rk_tensor *x = rk_test_leaf(ctx, RK_SHAPE(3), 1);
    rk_test_gradients(ctx, tanh_with_a_wrong_derivative, x, &x, 1);
    expect_failure(ctx, RK_ASSERTION, "leaf 0, element 0: the gradient is");

    rk_tensor *unused = rk_test_leaf(ctx, RK_SHAPE(3), 2);
    rk_test_gradients(ctx, apply_tanh, &(operands){.a = x}, &unused, 1);
    expect_failure(ctx, RK_ASSERTION, "leaf 0 has no gradient");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checker_rejects_a_wrong_or_absent_gradient), OPERATIONS(LIST_TEST)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
