// The engine: where gradients go, when hooks run, and what is freed.
#include <string.h>

#include "runtime/tests/testing.h"

static rk_tensor *leaf_of(rk_context *ctx, double value) {
    rk_tensor *leaf = TENSOR(ctx, RK_F64, RK_SCALAR, value);
    if (leaf)
        leaf->requires_grad = true;
    return leaf;
}

static bool has_gradient(rk_context *ctx, const rk_tensor *leaf, double value) {
    return leaf->grad && rk_item(ctx, leaf->grad) == value;
}

RANK_TEST(an_absent_gradient_is_not_a_zero_one) {
    rk_tensor *used = leaf_of(ctx, 2);
    rk_tensor *unused = leaf_of(ctx, 3);
    rk_tensor *constant = TENSOR(ctx, RK_F64, RK_SCALAR, 0);
    rk_tanh(ctx, unused);
    rk_backward(ctx, rk_mul(ctx, used, constant));
    expect_true(ctx, has_gradient(ctx, used, 0) && !unused->grad && !constant->grad);
}

RANK_TEST(gradients_accumulate_each_in_its_own_memory) {
    rk_tensor *a = leaf_of(ctx, 2);
    rk_tensor *b = leaf_of(ctx, 3);
    rk_backward(ctx, rk_add(ctx, a, b));
    rk_backward(ctx, rk_mul(ctx, a, a));
    expect_true(ctx, has_gradient(ctx, a, 1 + 4) && has_gradient(ctx, b, 1));
}

RANK_TEST(backward_starts_from_several_roots) {
    rk_tensor *x = leaf_of(ctx, 1);
    rk_tensor *inner = rk_scale(ctx, x, 2);
    rk_tensor *ten = TENSOR(ctx, RK_F64, RK_SCALAR, 10);
    rk_tensor *roots[] = {inner, rk_scale(ctx, inner, 3), x, NULL, inner};
    rk_backward_from(ctx, roots, (rk_tensor *[]){ten, ten, ten, ten, NULL}, RK_LENGTH(roots));
    expect_true(ctx, has_gradient(ctx, x, 20 + 60 + 10) && rk_item(ctx, ten) == 10);
}

static void note_gradient(rk_context *ctx, rk_tensor *leaf, void *log) {
    rk_text_append(((rk_label *)log)->text, sizeof(rk_label), "%g:%g ", rk_item(ctx, leaf),
                   rk_item(ctx, leaf->grad));
}

RANK_TEST(hooks_run_once_when_complete_and_newest_first) {
    rk_tensor *leaves[] = {leaf_of(ctx, 2), leaf_of(ctx, 3), leaf_of(ctx, 5), leaf_of(ctx, 7)};
    rk_label log = {""};
    rk_scope hooks = rk_scope_open(ctx);
    for (int i = 0; i < RK_LENGTH(leaves); i++)
        rk_on_gradient(ctx, leaves[i], note_gradient, &log);
    rk_tensor *y = rk_scale(ctx, leaves[0], 1);
    y = rk_mul(ctx, y, leaves[1]);
    y = rk_mul(ctx, y, leaves[2]);
    rk_backward(ctx, rk_mul(ctx, y, leaves[0])); // the first leaf is also the last one used
    expect_true(ctx, strcmp(log.text, "5:12 3:20 2:60 ") == 0);
    rk_scope_close(ctx, hooks);

    rk_backward(ctx, rk_scale(ctx, leaves[0], 1));
    expect_true(ctx, strcmp(log.text, "5:12 3:20 2:60 ") == 0);
}

static void refuse(rk_context *ctx, rk_tensor *leaf, void *user) {
    (void)leaf;
    (void)user;
    rk_fail(ctx, RK_REFUSED, "not now");
}

RANK_TEST(a_failed_backward_does_not_disturb_the_next) {
    rk_tensor *early = leaf_of(ctx, 2);
    rk_tensor *late = leaf_of(ctx, 3);
    rk_label log = {""};
    rk_on_gradient(ctx, early, note_gradient, &log);
    rk_on_gradient(ctx, late, refuse, NULL);
    rk_backward(ctx, rk_mul(ctx, rk_scale(ctx, early, 1), late));
    expect_failure(ctx, RK_REFUSED, "not now");
    expect_true(ctx, !early->grad && ctx->records_gradients);
    rk_backward(ctx, rk_scale(ctx, early, 4));
    expect_true(ctx, strcmp(log.text, "2:4 ") == 0);
}

static void drop_holder(rk_context *ctx, rk_tensor *leaf, void *holder) {
    (void)ctx;
    (void)leaf;
    rk_hold(holder, NULL);
}

RANK_TEST(a_hook_may_let_go_of_the_loss) {
    rk_tensor *early = leaf_of(ctx, 2);
    rk_tensor *late = leaf_of(ctx, 3);
    rk_scope forward = rk_scope_open(ctx);
    rk_tensor *loss = rk_retain(rk_mul(ctx, rk_scale(ctx, early, 1), late));
    rk_scope_close(ctx, forward);
    rk_on_gradient(ctx, late, drop_holder, &loss);
    rk_backward(ctx, loss);
    expect_true(ctx, !loss && has_gradient(ctx, early, 3));
}

static rk_tensor *replace_with(rk_context *ctx, rk_tensor *gradient, void *replacement) {
    (void)ctx;
    (void)gradient;
    return replacement;
}

RANK_TEST(a_filter_changes_or_stops_only_its_own_path) {
    rk_tensor *x = leaf_of(ctx, 2);
    rk_tensor *filtered =
        rk_filter_gradient(ctx, x, replace_with, TENSOR(ctx, RK_F64, RK_SCALAR, 10));
    expect_close(ctx, filtered, x, 0);
    rk_backward(ctx, rk_add(ctx, filtered, x));
    expect_true(ctx, has_gradient(ctx, x, 11));

    rk_tensor *cut_off = leaf_of(ctx, 2);
    rk_backward(ctx, rk_filter_gradient(ctx, rk_tanh(ctx, cut_off), replace_with, NULL));
    expect_true(ctx, !cut_off->grad);
}

RANK_TEST(nothing_is_recorded_without_gradients_or_past_a_detach) {
    rk_tensor *x = leaf_of(ctx, 2);
    ctx->records_gradients = false;
    rk_tensor *y = rk_mul(ctx, x, x);
    ctx->records_gradients = true;
    expect_true(ctx, !y->node && !y->requires_grad);
    rk_backward(ctx, y);
    expect_failure(ctx, RK_INVALID, "depends on nothing that needs a gradient");
    rk_backward(ctx, rk_mul(ctx, x, rk_detach(ctx, x)));
    expect_true(ctx, has_gradient(ctx, x, 2));
}

RANK_TEST(misuse_is_an_error) {
    rk_tensor *x = leaf_of(ctx, 2);
    rk_tensor *y = rk_mul(ctx, x, x);
    rk_backward(ctx, y);
    rk_backward(ctx, y);
    expect_failure(ctx, RK_INVALID, "already freed this mul");
    expect_true(ctx, has_gradient(ctx, x, 4));

    rk_tensor *pair = TENSOR(ctx, RK_F64, RK_SHAPE(2), 1, 2);
    rk_backward(ctx, rk_mul(ctx, x, pair));
    expect_failure(ctx, RK_BAD_SHAPE, "the loss f64[2] is not one number");
    rk_backward_from(ctx, &x, &pair, 1);
    expect_failure(ctx, RK_BAD_SHAPE, "f64[] was given the gradient f64[2]");
    rk_on_gradient(ctx, y, refuse, NULL);
    expect_failure(ctx, RK_INVALID, "only a leaf");
}

RANK_TEST(backward_frees_what_was_saved) {
    rk_tensor *x = leaf_of(ctx, 2);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *loss = rk_scope_return(ctx, scope, rk_scale(ctx, rk_tanh(ctx, rk_tanh(ctx, x)), 2));
    rk_memory_event before = rk_memory_in_use(ctx);
    expect_true(ctx, before.live_bytes == 4 * sizeof(double) && before.activations == 1);
    expect_true(ctx, strcmp(before.oldest_activation.text, "f64[] from affine") == 0);
    rk_backward(ctx, loss);
    expect_true(ctx, ctx->device->live_bytes == 3 * sizeof(double)); // x, its gradient, the loss
}

// A rank's stack is 1 MiB: too little for a frame a node.
RANK_TEST(a_graph_may_be_deeper_than_the_stack) {
    rk_tensor *x = leaf_of(ctx, 1);
    rk_tensor *y = rk_retain(x);
    for (int i = 0; i < 50000; i++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_hold(&y, rk_scale(ctx, y, -1));
        rk_scope_close(ctx, scope);
    }
    rk_backward(ctx, y);
    rk_release(y);
    expect_true(ctx, has_gradient(ctx, x, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_absent_gradient_is_not_a_zero_one),
        cmocka_unit_test(gradients_accumulate_each_in_its_own_memory),
        cmocka_unit_test(backward_starts_from_several_roots),
        cmocka_unit_test(hooks_run_once_when_complete_and_newest_first),
        cmocka_unit_test(a_failed_backward_does_not_disturb_the_next),
        cmocka_unit_test(a_hook_may_let_go_of_the_loss),
        cmocka_unit_test(a_filter_changes_or_stops_only_its_own_path),
        cmocka_unit_test(nothing_is_recorded_without_gradients_or_past_a_detach),
        cmocka_unit_test(misuse_is_an_error),
        cmocka_unit_test(backward_frees_what_was_saved),
        cmocka_unit_test(a_graph_may_be_deeper_than_the_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
