// Layers and losses in half precision, against the same in float32.
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/loss.h"
#include "runtime/nn/sequential.h"
#include "runtime/nn/spectral.h"
#include "runtime/tests/testing.h"

typedef rk_module *(*model_maker)(rk_context *ctx);

static rk_module *convolutional(rk_context *ctx) {
    return RK_SEQUENTIAL(ctx, rk_conv2d(ctx, 2, 4, (rk_window){{3, 3}, {1, 1}, {1, 1}}, false),
                         rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(4, false)), rk_gelu_layer(ctx),
                         rk_dropout(ctx, 0.3), rk_mean_pool(ctx), rk_spectral_linear(ctx, 4, 4));
}

static rk_module *attending(rk_context *ctx) {
    return RK_SEQUENTIAL(ctx, rk_axial_position(ctx, 2, 3, 4), rk_layernorm(ctx, 4, 1e-5),
                         rk_attention(ctx, 4, 2, true), rk_tanh_layer(ctx));
}

// One forward and backward. Returns the output.
static rk_tensor *run(rk_context *ctx, rk_module *model, rk_dtype dtype, rk_shape input,
                      rk_loss loss) {
    rk_slot_list slots = rk_slots(ctx, model);
    RK_EACH(slot, slots)
        if ((*slot)->role == RK_PARAMETER)
            (*slot)->dtype = dtype;
    rk_materialize(ctx, model, 1);
    rk_rng rng = rk_rng_for(1, "data");
    rk_tensor *y = rk_call(ctx, model, rk_uniform(ctx, ctx->device, dtype, input, &rng, -1, 1));
    if (!expect_true(ctx, y && y->dtype == dtype))
        return NULL;
    rk_tensor *targets =
        loss == RK_MSE
            ? rk_uniform(ctx, ctx->device, RK_F32, y->shape, &rng, -1, 1)
            : rk_uniform(ctx, ctx->device, RK_I64, RK_SHAPE(rk_extent(y, 0)), &rng, 0, 4);
    rk_tensor *sum = rk_loss_sum(ctx, loss, y, targets);
    expect_true(ctx, sum && sum->dtype == RK_F32);
    rk_backward(ctx, sum);
    return y;
}

static void check(rk_context *ctx, model_maker make, rk_shape input, rk_loss loss) {
    rk_module *exact = make(ctx);
    rk_tensor *wanted = run(ctx, exact, RK_F32, input, loss);
    rk_slot_list exact_slots = rk_slots(ctx, exact);
    for (rk_dtype dtype = RK_BF16; dtype <= RK_F16; dtype++) {
        const double tolerance = 4 * rk_dtype_epsilon(dtype);
        rk_module *model = make(ctx);
        expect_close(ctx, run(ctx, model, dtype, input, loss), wanted, tolerance);
        rk_slot_list slots = rk_slots(ctx, model);
        for (int i = 0; i < slots.count && !rk_failed(ctx); i++) {
            rk_tensor *own = slots.items[i]->tensor;
            rk_tensor *theirs = exact_slots.items[i]->tensor;
            if (slots.items[i]->role == RK_PARAMETER) {
                expect_close(ctx, own, rk_cast(ctx, theirs, dtype), 0);
                expect_close(ctx, own->grad, theirs->grad, tolerance);
            } else {
                expect_true(ctx, own->dtype == theirs->dtype);
                expect_close(ctx, own, theirs, tolerance);
            }
        }
    }
}

RANK_TEST(a_convolutional_model_follows_float32_with_the_same_masks) {
    check(ctx, convolutional, RK_SHAPE(8, 2, 6, 6), RK_CROSS_ENTROPY);
}

RANK_TEST(an_attending_model_follows_float32) {
    check(ctx, attending, RK_SHAPE(3, 5, 4), RK_MSE);
}

RANK_TEST(normalisation_takes_values_whose_squares_overflow) {
    rk_module *layers[] = {rk_layernorm(ctx, 2, 1e-5),
                           rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, false))};
    for (int i = 0; i < RK_LENGTH(layers); i++) {
        rk_materialize(ctx, layers[i], 0);
        expect_close(
            ctx, rk_call(ctx, layers[i], TENSOR(ctx, RK_F16, RK_SHAPE(2, 2), 999, -999, -999, 999)),
            TENSOR(ctx, RK_F16, RK_SHAPE(2, 2), 1, -1, -1, 1), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolutional_model_follows_float32_with_the_same_masks),
        cmocka_unit_test(an_attending_model_follows_float32),
        cmocka_unit_test(normalisation_takes_values_whose_squares_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
