#include "runtime/nn/spectral.h"

#include "runtime/tests/testing.h"

#define F32(shape, ...) TENSOR(ctx, RK_F32, shape, __VA_ARGS__)

// The singular values are 4 and 3. From u = (1, 1), an iteration gives v = (4, 3, 0) / 5, and a u
// along (16, 9).
static rk_module *diagonal_layer(rk_context *ctx) {
    rk_module *layer = rk_spectral_linear(ctx, 3, 2);
    rk_materialize(ctx, layer, 1);
    rk_write(ctx, rk_tensor_of(ctx, layer, "weight"), (float[]){4, 0, 0, 0, 3, 0});
    rk_write(ctx, rk_tensor_of(ctx, layer, "bias"), (float[]){0, 10});
    rk_write(ctx, rk_tensor_of(ctx, layer, "weight_u"), (float[]){1, 1});
    return layer;
}

RANK_TEST(a_call_moves_the_vector_only_in_training) {
    rk_module *layer = diagonal_layer(ctx);
    rk_tensor *x = F32(RK_SHAPE(1, 3), 1, 1, 1);
    const double length = 18.357559750685819; // of (16, 9)
    rk_tensor *expected = F32(RK_SHAPE(1, 2), 20 / length, 10 + 15 / length);
    for (int training = 0; training < 2; training++) {
        rk_set_training(layer, training);
        expect_close(ctx, rk_call(ctx, layer, x), expected, 1e-6);
        expect_close(ctx, rk_tensor_of(ctx, layer, "weight_u"),
                     training ? F32(RK_SHAPE(2), 16 / length, 9 / length) : F32(RK_SHAPE(2), 1, 1),
                     1e-6);
    }
}

// Once the estimate is exact, y[0] is 1 whatever the first element of the weight is.
RANK_TEST(the_estimate_converges_and_takes_part_in_the_gradient) {
    rk_module *layer = diagonal_layer(ctx);
    rk_tensor *x = F32(RK_SHAPE(1, 3), 1, 1, 1);
    for (int call = 0; call < 40; call++)
        rk_call(ctx, layer, x);
    rk_tensor *y = rk_call(ctx, layer, x);
    rk_call(ctx, layer, x);
    expect_close(ctx, y, F32(RK_SHAPE(1, 2), 1, 10.75), 1e-6);
    if (rk_backward(ctx, rk_slice(ctx, y, 1, 0, 1)) == RK_OK)
        expect_close(ctx, rk_tensor_of(ctx, layer, "weight")->grad,
                     F32(RK_SHAPE(2, 3), 0, 0.25, 0.25, 0, 0, 0), 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_moves_the_vector_only_in_training),
        cmocka_unit_test(the_estimate_converges_and_takes_part_in_the_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
