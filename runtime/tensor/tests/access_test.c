// Versions of saved tensors, and storage that is freed early.
#include "runtime/tests/testing.h"

static rk_tensor *weight(rk_context *ctx) {
    rk_tensor *w = TENSOR(ctx, RK_F32, RK_SHAPE(2), 1, 2);
    if (w)
        w->requires_grad = true;
    return w;
}

static rk_tensor *dot(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return rk_sum_to(ctx, rk_mul(ctx, a, b), RK_SCALAR);
}

RANK_TEST(backward_refuses_a_saved_tensor_that_an_alias_overwrote, .world_size = 1) {
    rk_tensor *x = TENSOR(ctx, RK_F32, RK_SHAPE(2), 3, 4);
    rk_tensor *loss = dot(ctx, weight(ctx), x);
    rk_fill(ctx, rk_slice(ctx, x, 0, 1, 1), 0);
    rk_backward(ctx, loss);
    expect_failure(ctx, RK_INVALID, "the f32[2] that mul saved has been modified in place");
}

RANK_TEST(a_receive_is_a_write_and_a_send_is_none, .world_size = 2) {
    rk_tensor *x = TENSOR(ctx, RK_F32, RK_SHAPE(2), 3, 4);
    rk_tensor *loss = dot(ctx, weight(ctx), x);
    rk_broadcast(ctx, ctx->world, x, 0);
    rk_backward(ctx, loss);
    if (ctx->rank == 1)
        expect_failure(ctx, RK_INVALID, "modified in place");
}

RANK_TEST(a_preserved_version_lasts_only_for_its_scope, .world_size = 1) {
    rk_tensor *x = TENSOR(ctx, RK_F32, RK_SHAPE(2), 3, 4);
    rk_tensor *w = weight(ctx);
    rk_tensor *losses[] = {dot(ctx, w, x), dot(ctx, w, x)};
    rk_scope scope = rk_scope_open(ctx);
    rk_preserve_version(ctx, x);
    rk_fill(ctx, x, 5);
    rk_scope_close(ctx, scope);
    if (rk_backward(ctx, losses[0]) != RK_OK)
        return;
    expect_close(ctx, w->grad, x, 0);
    rk_fill(ctx, x, 6);
    rk_backward(ctx, losses[1]);
    expect_failure(ctx, RK_INVALID, "modified in place");
}

RANK_TEST(freed_storage_keeps_its_history_and_loses_its_values, .world_size = 1) {
    rk_tensor *w = weight(ctx);
    rk_tensor *y = rk_scale(ctx, w, 3);
    int64_t before = ctx->device->live_bytes;
    rk_free_storage(ctx, y);
    expect_true(ctx, ctx->device->live_bytes == before - rk_bytes(y));
    rk_tensor *gradient = TENSOR(ctx, RK_F32, RK_SHAPE(2), 1, 2);
    if (rk_backward_from(ctx, &y, &gradient, 1) != RK_OK)
        return;
    expect_close(ctx, w->grad, TENSOR(ctx, RK_F32, RK_SHAPE(2), 3, 6), 0);
    rk_tanh(ctx, rk_detach(ctx, y));
    expect_failure(ctx, RK_INVALID, "rk_tanh: the storage of f32[2] has been freed");
    rk_all_gather(ctx, ctx->world, gradient, y);
    expect_failure(ctx, RK_INVALID, "has been freed");
}

// Broadcasts `count` tensors, waits for all but the last, and returns them.
static rk_tensor **leave_the_last_in_flight(rk_context *ctx, int count) {
    rk_tensor **tensors = RK_NEW(ctx, rk_tensor *, count);
    rk_ticket last = 0;
    for (int i = 0; i < count; i++) {
        tensors[i] = TENSOR(ctx, RK_F32, RK_SHAPE(2), 3, 4);
        last = rk_post(ctx, rk_broadcast_request(ctx->world, tensors[i], 0));
    }
    rk_wait(ctx, last - 1);
    return tensors;
}

RANK_TEST(a_loan_outlasts_the_earlier_ones, .world_size = 2) {
    rk_tensor **tensors = leave_the_last_in_flight(ctx, 6);
    for (int i = 0; i < 6; i++) {
        rk_fill(ctx, tensors[i], 0);
        expect_true(ctx, ctx->has_raced == (i == 5));
    }
}

RANK_TEST(a_loan_follows_its_tensor_to_other_storage, .world_size = 2) {
    rk_tensor *lent = leave_the_last_in_flight(ctx, 2)[1];
    rk_tensor *other = TENSOR(ctx, RK_F32, RK_SHAPE(2), 5, 6);
    rk_set_storage(ctx, lent, other);
    rk_fill(ctx, other, 0);
    expect_true(ctx, ctx->has_raced);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(backward_refuses_a_saved_tensor_that_an_alias_overwrote),
        cmocka_unit_test(a_receive_is_a_write_and_a_send_is_none),
        cmocka_unit_test(a_preserved_version_lasts_only_for_its_scope),
        cmocka_unit_test(freed_storage_keeps_its_history_and_loses_its_values),
        cmocka_unit_test(a_loan_outlasts_the_earlier_ones),
        cmocka_unit_test(a_loan_follows_its_tensor_to_other_storage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
