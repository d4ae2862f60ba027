// Placement, budgets, and the noisy driver.
#include <math.h>

#include "runtime/device/cpu/cpu.h"
#include "runtime/device/cpu/naive.h"
#include "runtime/tests/testing.h"

RANK_TEST(an_operation_across_devices_is_refused, .devices = 2) {
    rk_tensor *here = TENSOR(ctx, RK_F32, RK_SHAPE(1, 1), 3);
    rk_tensor *there = rk_to(ctx, here, ctx->devices[1]);
    const char *both = "one operand is on device 0 and another on device 1";
    rk_add(ctx, here, there);
    expect_failure(ctx, RK_WRONG_DEVICE, both);
    rk_matmul(ctx, here, there);
    expect_failure(ctx, RK_WRONG_DEVICE, both);
    rk_concat(ctx, (rk_tensor *[]){here, there}, 2, 0);
    expect_failure(ctx, RK_WRONG_DEVICE, both);
    rk_add_in_place(ctx, here, there);
    expect_failure(ctx, RK_WRONG_DEVICE, both);
    rk_reduce_into(ctx, here, RK_SUM, there);
    expect_failure(ctx, RK_WRONG_DEVICE, both);
    rk_take_rows(ctx, here, rk_full(ctx, ctx->host, RK_I64, RK_SCALAR, 0));
    expect_failure(ctx, RK_WRONG_DEVICE, "another on the host");
    expect_true(ctx, rk_item(ctx, rk_add(ctx, here, rk_to(ctx, there, ctx->device))) == 6);
}

RANK_TEST(each_device_has_its_own_budget_of_live_bytes, .devices = 2, .budget = 64) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *all = rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(16));
    rk_reshape(ctx, all, RK_SHAPE(4, 4));
    rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(0));
    rk_empty(ctx, ctx->devices[1], RK_F32, RK_SHAPE(16));
    rk_empty(ctx, ctx->host, RK_F32, RK_SHAPE(1000));
    rk_empty(ctx, ctx->device, RK_F32, RK_SCALAR);
    expect_failure(ctx, RK_OUT_OF_MEMORY, "on device 0: 4 B wanted, 64 B of 64 B in use");
    rk_scope_close(ctx, scope);
    rk_empty(ctx, ctx->device, RK_F64, RK_SCALAR);
    expect_true(ctx, ctx->device->live_bytes == 8 && ctx->device->peak_bytes == 64);
}

RANK_TEST(conversion_to_integers_truncates_and_saturates) {
    rk_tensor *x = TENSOR(ctx, RK_F64, RK_SHAPE(5), 2.9, -2.9, 1e30, -INFINITY, NAN);
    expect_close(ctx, rk_expand(ctx, x, RK_I32, RK_SHAPE(5)),
                 TENSOR(ctx, RK_F64, RK_SHAPE(5), 2, -2, INT32_MAX, INT32_MIN, 0), 0);
}

enum { COUNT = 300, KERNELS = 3 };

// Each kernel's exact result is 1 everywhere.
static void compute_ones(rk_context *ctx, void *user) {
    float(*results)[COUNT] = user;
    rk_tensor *ones = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(COUNT, 1), 1);
    rk_read(ctx, rk_mul(ctx, ones, ones), results[0]);
    rk_read(ctx, rk_sum_to(ctx, ones, RK_SHAPE(COUNT, 1)), results[1]);
    rk_read(ctx, rk_matmul(ctx, ones, rk_slice(ctx, ones, 0, 0, 1)), results[2]);

    expect_close(ctx, rk_slice(ctx, ones, 1, 0, 1), ones, 0); // copies and integers stay exact
    rk_tensor *large = rk_full(ctx, ctx->device, RK_I32, RK_SHAPE(COUNT), 1 << 20);
    expect_true(ctx, rk_item(ctx, rk_sum_to(ctx, large, RK_SCALAR)) == COUNT << 20);
}

static void run_noisily(uint64_t seed, bool mirrored, float results[KERNELS][COUNT]) {
    rk_rounding_noise noise = {.rng = rk_rng_for(seed, "noise"), .mirrored = mirrored};
    rk_test_passes(
        (rk_job){.main = compute_ones, .user = results, .driver = rk_noisy_cpu_driver(&noise)});
}

static void noise_moves_results_by_one_unit_and_mirrors(void **state) {
    (void)state;
    float plain[KERNELS][COUNT] = {0};
    float mirrored[KERNELS][COUNT] = {0};
    float other_seed[KERNELS][COUNT] = {0};
    run_noisily(1, false, plain);
    run_noisily(1, true, mirrored);
    run_noisily(2, false, other_seed);
    assert_memory_not_equal(plain, other_seed, sizeof plain);
    for (int kernel = 0; kernel < KERNELS; kernel++) {
        int raised = 0;
        for (int i = 0; i < COUNT; i++) {
            assert_true(fabsf(plain[kernel][i] - 1) == rk_dtype_epsilon(RK_F32));
            assert_true(plain[kernel][i] - 1 == 1 - mirrored[kernel][i]);
            raised += plain[kernel][i] > 1;
        }
        assert_true(raised > COUNT / 3 && raised < 2 * COUNT / 3);
    }
}

// The sizes fill no whole block of rows or columns.
RANK_TEST(a_naive_product_adds_its_terms_from_the_last_to_the_first) {
    enum { M = 7, N = 11, K = 13 };
    rk_rng rng = rk_rng_for(0, "operands");
    rk_tensor *left = rk_uniform(ctx, ctx->device, RK_F32, RK_SHAPE(M, K), &rng, -1, 1);
    rk_tensor *right = rk_uniform(ctx, ctx->device, RK_F32, RK_SHAPE(K, N), &rng, -1, 1);
    rk_tensor *result = rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(M, N));
    const rk_view views[] = {rk_view_of(result), rk_view_of(left), rk_view_of(right)};
    const float *out = rk_view_in_host_memory(&views[0]);
    const float *a = rk_view_in_host_memory(&views[1]);
    const float *b = rk_view_in_host_memory(&views[2]);
    for (int form = 0; form < 4; form++) {
        const rk_product product = {1, M, N, K, .transpose_a = form & 1, .transpose_b = form & 2};
        rk_naive_matmul(ctx->device, &views[0], &views[1], &views[2], &product);
        for (int row = 0; row < M; row++)
            for (int column = 0; column < N; column++) {
                float sum = 0;
                for (int i = K - 1; i >= 0; i--)
                    sum += a[product.transpose_a ? i * M + row : row * K + i] *
                           b[product.transpose_b ? column * K + i : i * N + column];
                expect_true(ctx, out[row * N + column] == sum);
            }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operation_across_devices_is_refused),
        cmocka_unit_test(each_device_has_its_own_budget_of_live_bytes),
        cmocka_unit_test(conversion_to_integers_truncates_and_saturates),
        cmocka_unit_test(noise_moves_results_by_one_unit_and_mirrors),
        cmocka_unit_test(a_naive_product_adds_its_terms_from_the_last_to_the_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
