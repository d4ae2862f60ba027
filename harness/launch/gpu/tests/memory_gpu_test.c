// The cuda device's copies, budget and cache.
#include "harness/launch/gpu/tests/support.h"

// Element i is `first + i`.
static rk_tensor *ramp(rk_context *ctx, rk_device *device, int first, int count) {
    int32_t *values = RK_NEW(ctx, int32_t, count);
    for (int i = 0; values && i < count; i++)
        values[i] = first + i;
    return rk_tensor_from(ctx, device, RK_I32, RK_SHAPE(count), values);
}

GPU_TEST(uploads_that_go_round_the_staging_all_arrive) {
    static const int counts[] = {1, 700001, 700001, 3, 2500000, 900000, 1 << 20, 17};
    rk_tensor *sent[RK_LENGTH(counts)];
    for (int i = 0; i < RK_LENGTH(counts); i++)
        sent[i] = ramp(ctx, ctx->device, 1000 * i, counts[i]);
    for (int i = 0; i < RK_LENGTH(counts); i++)
        expect_close(ctx, sent[i], ramp(ctx, ctx->host, 1000 * i, counts[i]), 0);
}

GPU_TEST(a_copy_may_overlap_its_source) {
    rk_tensor *x = ramp(ctx, ctx->device, 0, 5);
    rk_copy_into(ctx, x, x);
    rk_copy_into(ctx, rk_slice(ctx, x, 0, 1, 4), rk_slice(ctx, x, 0, 0, 4));
    rk_copy_into(ctx, rk_slice(ctx, x, 0, 0, 2), rk_slice(ctx, x, 0, 2, 2));
    expect_close(ctx, x, TENSOR(ctx, RK_I32, RK_SHAPE(5), 1, 2, 1, 2, 3), 0);
}

GPU_TEST(devices_that_share_a_gpu_are_still_apart_and_have_their_own_budgets, .devices = 64,
         .budget = 64) {
    rk_tensor *first = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(15), 1);
    for (int i = 1; i < ctx->device_count; i++) {
        rk_add_in_place(ctx, first, rk_to(ctx, first, ctx->devices[i]));
        expect_failure(ctx, RK_WRONG_DEVICE, "one operand is on device 0");
    }
    rk_empty(ctx, ctx->device, RK_F64, RK_SCALAR);
    expect_failure(ctx, RK_OUT_OF_MEMORY, "on device 0: 8 B wanted, 60 B of 64 B in use");
    expect_true(ctx, rk_item(ctx, rk_sum_to(ctx, first, RK_SCALAR)) == 15);
}

GPU_TEST(a_full_gpu_is_recovered_from) {
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 2);
    rk_empty(ctx, ctx->device, RK_F64, RK_SHAPE(RK_MAX_ELEMENTS));
    expect_failure(ctx, RK_OUT_OF_MEMORY, "out of memory on device 0");
    expect_true(ctx, rk_item(ctx, rk_mul(ctx, x, x)) == 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uploads_that_go_round_the_staging_all_arrive),
        cmocka_unit_test(a_copy_may_overlap_its_source),
        cmocka_unit_test(devices_that_share_a_gpu_are_still_apart_and_have_their_own_budgets),
        cmocka_unit_test(a_full_gpu_is_recovered_from),
    };
    return cmocka_run_group_tests(tests, rk_test_open_gpus, rk_test_close_gpus);
}
