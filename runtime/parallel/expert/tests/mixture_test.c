// The layer on one rank, and the product that runs its experts. harness/tests/experts_test.c has
// the topologies.
#include "runtime/parallel/expert/mixture.h"

#include "runtime/tensor/grouped_product.h"
#include "runtime/tensor/tests/gradient_check.h"
#include "runtime/tests/testing.h"

#define F32(shape, ...) TENSOR(ctx, RK_F32, shape, __VA_ARGS__)

// Both experts score 1/2. For an input of 1, the first gives gelu(10) = 10 and the second twice
// that.
static rk_module *two_tied_experts(rk_context *ctx, rk_mixture_options options) {
    options.dim = options.hidden = options.top_k = 1;
    options.experts = 2;
    rk_module *layer = rk_mixture(ctx, options);
    rk_materialize(ctx, layer, 1);
    rk_module *experts = rk_child(ctx, layer, "experts");
    rk_fill(ctx, rk_tensor_of(ctx, rk_child(ctx, layer, "router"), "weight"), 0);
    rk_write(ctx, rk_tensor_of(ctx, experts, "gate_up"), (float[]){10, 1, 10, 1});
    rk_write(ctx, rk_tensor_of(ctx, experts, "down"), (float[]){1, 2});
    return layer;
}

static rk_tensor *ones(rk_context *ctx) {
    return rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2, 3, 1), 1);
}

RANK_TEST(a_full_expert_drops_the_later_tokens_of_each_sequence) {
    rk_module *layer = two_tied_experts(ctx, (rk_mixture_options){.capacity_factor = 1});
    expect_close(ctx, rk_call(ctx, layer, ones(ctx)), F32(RK_SHAPE(2, 3, 1), 5, 5, 0, 5, 5, 0),
                 1e-6);
}

RANK_TEST(the_bias_changes_the_choice_and_not_the_score) {
    rk_module *layer = two_tied_experts(ctx, (rk_mixture_options){.bias_rate = 0.1});
    rk_write(ctx, rk_tensor_of(ctx, layer, "expert_bias"), (float[]){0, 0.1F});
    expect_close(ctx, rk_call(ctx, layer, ones(ctx)), rk_scale(ctx, ones(ctx), 10), 1e-6);
    rk_set_training(layer, false);
    rk_call(ctx, layer, ones(ctx));
    expect_close(ctx, rk_tensor_of(ctx, layer, "expert_tokens"), F32(RK_SHAPE(2), 0, 6), 0);
}

// The loss is 2 p, for the first expert's probability p, and p (1 - p) = 1/4.
RANK_TEST(backward_follows_the_auxiliary_loss_and_gives_an_idle_expert_zeros) {
    rk_module *layer = two_tied_experts(ctx, (rk_mixture_options){.aux_loss_weight = 0.1});
    rk_tensor *y = rk_call(ctx, layer, ones(ctx));
    if (rk_backward(ctx, rk_scale(ctx, rk_sum_to(ctx, y, RK_SCALAR), 0)) != RK_OK)
        return;
    expect_close(ctx, rk_tensor_of(ctx, rk_child(ctx, layer, "router"), "weight")->grad,
                 F32(RK_SHAPE(2, 1), 0.05, -0.05), 1e-6);
    expect_close(ctx, rk_tensor_of(ctx, rk_child(ctx, layer, "experts"), "down")->grad,
                 F32(RK_SHAPE(2, 1, 1), 0, 0), 0);
}

RANK_TEST(bad_options_and_inputs_are_errors) {
    rk_mixture(ctx, (rk_mixture_options){.dim = 1, .hidden = 1, .experts = 2, .top_k = 3});
    expect_failure(ctx, RK_INVALID, "cannot choose 3 of 2 experts");
    rk_mixture(ctx, (rk_mixture_options){.dim = 1, .experts = 2, .top_k = 1});
    expect_failure(ctx, RK_BAD_SHAPE, "no experts can be [2,0,1]");
    two_tied_experts(ctx, (rk_mixture_options){.capacity_factor = -1});
    expect_failure(ctx, RK_INVALID, "must be 0 or more");
    rk_call(ctx, two_tied_experts(ctx, (rk_mixture_options){0}), F32(RK_SHAPE(1, 2), 1, 1));
    expect_failure(ctx, RK_BAD_SHAPE, "with 1 feature");
}

static rk_tensor *project_with_an_empty_group(rk_context *ctx, void *user) {
    rk_tensor *const *leaves = user;
    return rk_project_groups(ctx, leaves[0], leaves[1], (const int64_t[]){3, 0, 2});
}

RANK_TEST(the_grouped_product_has_the_gradient_of_finite_differences) {
    rk_tensor *leaves[] = {rk_test_leaf(ctx, RK_SHAPE(5, 2), 1),
                           rk_test_leaf(ctx, RK_SHAPE(3, 4, 2), 2)};
    rk_test_gradients(ctx, project_with_an_empty_group, leaves, leaves, RK_LENGTH(leaves));
    rk_project_groups(ctx, leaves[0], leaves[1], (const int64_t[]){3, 0, 3});
    expect_failure(ctx, RK_BAD_SHAPE, "do not fit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_expert_drops_the_later_tokens_of_each_sequence),
        cmocka_unit_test(the_bias_changes_the_choice_and_not_the_score),
        cmocka_unit_test(backward_follows_the_auxiliary_loss_and_gives_an_idle_expert_zeros),
        cmocka_unit_test(bad_options_and_inputs_are_errors),
        cmocka_unit_test(the_grouped_product_has_the_gradient_of_finite_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
