// SGD, AdamW and clipping, against numbers worked out on paper.
#include <math.h>

#include "runtime/nn/optimizer.h"
#include "runtime/tests/testing.h"

#define ABSENT NAN

// Two scalars, each 1.
static rk_slot_list two_parameters(rk_context *ctx) {
    rk_module *module = rk_module_new(ctx, "pair", NULL, NULL);
    rk_add_slot(ctx, module, "a", (rk_slot){.dtype = RK_F64, .center = 1});
    rk_add_slot(ctx, module, "b", (rk_slot){.dtype = RK_F64, .center = 1});
    rk_materialize(ctx, module, 1);
    return rk_trainable_slots(ctx, module);
}

static void set_gradients(rk_context *ctx, rk_slot_list parameters, const double values[2]) {
    rk_clear_gradients(parameters);
    for (int i = 0; i < 2; i++)
        if (!isnan(values[i]))
            rk_hold(&parameters.items[i]->tensor->grad, TENSOR(ctx, RK_F64, RK_SCALAR, values[i]));
}

typedef struct {
    double gradients[2], weights_after[2];
} step;

// With no memory to spare, since a step must need none.
static void expect_steps(rk_context *ctx, rk_optimizer_options options, const step *steps,
                         int count) {
    rk_slot_list parameters = two_parameters(ctx);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, options);
    for (const step *each = steps; each < steps + count && !rk_failed(ctx); each++) {
        set_gradients(ctx, parameters, each->gradients);
        ctx->device->budget = ctx->device->live_bytes;
        rk_optimizer_step(ctx, optimizer);
        ctx->device->budget = 0;
        for (int i = 0; i < 2; i++)
            expect_close(ctx, parameters.items[i]->tensor,
                         TENSOR(ctx, RK_F64, RK_SCALAR, each->weights_after[i]), 1e-14);
    }
}

RANK_TEST(sgd_decays_under_a_zero_gradient_but_not_an_absent_one) {
    rk_optimizer_options options = rk_sgd(0.1, 0);
    options.weight_decay = 0.5;
    const step steps[] = {{{2, ABSENT}, {0.75, 1}}, {{ABSENT, 0}, {0.75, 0.95}}};
    expect_steps(ctx, options, steps, RK_LENGTH(steps));
}

RANK_TEST(sgd_momentum_takes_in_the_decay) {
    rk_optimizer_options options = rk_sgd(0.1, 0.8);
    options.weight_decay = 0.5;
    const step steps[] = {
        {{2, 2}, {0.75, 0.75}},        // velocity 2 + 0.5
        {{1, ABSENT}, {0.4125, 0.75}}, // 0.8 * 2.5 + 1 + 0.375
        {{ABSENT, 1}, {0.4125, 0.4125}},
    };
    expect_steps(ctx, options, steps, RK_LENGTH(steps));
}

RANK_TEST(adamw_corrects_each_parameter_by_its_own_count) {
    rk_optimizer_options options = {.kind = RK_ADAMW,
                                    .learning_rate = 0.1,
                                    .weight_decay = 2,
                                    .betas = {0.5, 0.75},
                                    .epsilon = 1};
    // Gradients of 4 and -1 give moments of (2, 4) and (0.5, 3.25).
    const double first = 0.8 - 0.1 * 4 / (4 + 1);
    const double second = 0.8 * first - 0.1 * (0.5 / 0.75) / (sqrt(3.25 / 0.4375) + 1);
    const step steps[] = {
        {{4, ABSENT}, {first, 1}},
        {{-1, 4}, {second, first}},
        {{ABSENT, -1}, {second, second}},
    };
    expect_steps(ctx, options, steps, RK_LENGTH(steps));
}

RANK_TEST(clipping_scales_by_the_global_norm_and_only_down) {
    rk_slot_list parameters = two_parameters(ctx);
    if (!expect_true(ctx, parameters.count == 2))
        return;
    rk_tensor *a = parameters.items[0]->tensor;
    rk_tensor *b = parameters.items[1]->tensor;
    set_gradients(ctx, parameters, (double[]){3, -4});
    rk_tensor *squares = rk_gradient_squares(ctx, parameters);
    expect_true(ctx, rk_item(ctx, squares) == 25);
    rk_clip_gradients(ctx, parameters, squares, 6);
    expect_true(ctx, rk_item(ctx, a->grad) == 3);
    rk_clip_gradients(ctx, parameters, squares, 2);
    expect_close(ctx, a->grad, TENSOR(ctx, RK_F64, RK_SCALAR, 3 * 2 / 5.000001), 1e-14);
    expect_close(ctx, b->grad, TENSOR(ctx, RK_F64, RK_SCALAR, -4 * 2 / 5.000001), 1e-14);

    set_gradients(ctx, parameters, (double[]){0, ABSENT});
    rk_clip_gradients(ctx, parameters, rk_gradient_squares(ctx, parameters), 2);
    expect_true(ctx, rk_item(ctx, a->grad) == 0 && !b->grad);
}

RANK_TEST(an_optimizer_needs_materialized_parameters) {
    rk_module *module = rk_module_new(ctx, "unborn", NULL, NULL);
    rk_add_parameter(ctx, module, "weight", RK_SCALAR, 0, 0);
    rk_optimizer_new(ctx, rk_slots(ctx, module), rk_sgd(0.1, 0));
    expect_failure(ctx, RK_INVALID, "weight has not been materialized");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sgd_decays_under_a_zero_gradient_but_not_an_absent_one),
        cmocka_unit_test(sgd_momentum_takes_in_the_decay),
        cmocka_unit_test(adamw_corrects_each_parameter_by_its_own_count),
        cmocka_unit_test(clipping_scales_by_the_global_norm_and_only_down),
        cmocka_unit_test(an_optimizer_needs_materialized_parameters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
