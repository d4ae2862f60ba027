// What the layers and losses compute, against numbers worked out on paper.
#include <math.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/loss.h"
#include "runtime/nn/sequential.h"
#include "runtime/tests/testing.h"

#define F32(shape, ...) TENSOR(ctx, RK_F32, shape, __VA_ARGS__)
#define SET(module, name, ...)                                                                     \
    rk_write(ctx, rk_tensor_of(ctx, module, name), (float[]){__VA_ARGS__})

static rk_module *ready(rk_context *ctx, rk_module *module) {
    rk_materialize(ctx, module, 1);
    return module;
}

RANK_TEST(linear_and_conv2d_use_pytorchs_layout) {
    rk_module *linear = ready(ctx, rk_linear(ctx, 3, 2, true));
    SET(linear, "weight", 1, 2, 3, 4, 5, 6);
    SET(linear, "bias", 10, 20);
    expect_close(ctx, rk_call(ctx, linear, F32(RK_SHAPE(1, 3), 1, 1, 0)),
                 F32(RK_SHAPE(1, 2), 13, 29), 0);

    rk_module *conv = ready(ctx, rk_conv2d(ctx, 2, 2, (rk_window){{1, 2}, {1, 1}, {0, 0}}, true));
    SET(conv, "weight", 1, 10, 100, 1000, 0, 0, 0, -1);
    SET(conv, "bias", 0, 0.5F);
    expect_close(ctx, rk_call(ctx, conv, F32(RK_SHAPE(1, 2, 1, 3), 1, 2, 3, 4, 5, 6)),
                 F32(RK_SHAPE(1, 2, 1, 2), 5421, 6532, -4.5, -5.5), 0);
}

RANK_TEST(layernorm_takes_the_biased_variance_of_each_row) {
    rk_module *norm = ready(ctx, rk_layernorm(ctx, 2, 16));
    SET(norm, "weight", 1, 2);
    SET(norm, "bias", 0, 10);
    expect_close(ctx, rk_call(ctx, norm, F32(RK_SHAPE(2, 2), 1, 7, 4, 4)),
                 F32(RK_SHAPE(2, 2), -0.6, 11.2, 0, 10), 1e-7);
}

static rk_module *attention_of_identities(rk_context *ctx, int heads, bool causal) {
    rk_module *attention = ready(ctx, rk_attention(ctx, 2, heads, causal));
    SET(attention, "in_proj_weight", 1, 0, 0, 1, /* keys */ 2, 0, 0, 2, /* values */ 3, 0, 0, 3);
    SET(rk_child(ctx, attention, "out_proj"), "weight", 1, 0, 0, 1);
    SET(rk_child(ctx, attention, "out_proj"), "bias", 0, 0);
    return attention;
}

RANK_TEST(attention_scales_splits_heads_and_hides_the_future) {
    rk_tensor *x = F32(RK_SHAPE(1, 2, 2), 1, 0, 0, 1);
    double own = 3 / (1 + exp(-2 / sqrt(2))); // scores of 2 and 0, over the root of the head's size
    expect_close(ctx, rk_call(ctx, attention_of_identities(ctx, 1, false), x),
                 F32(RK_SHAPE(1, 2, 2), own, 3 - own, 3 - own, own), 1e-6);
    expect_close(ctx, rk_call(ctx, attention_of_identities(ctx, 2, true), x),
                 F32(RK_SHAPE(1, 2, 2), 3, 0, 1.5, 3 / (1 + exp(-2))), 1e-6);
}

RANK_TEST(axial_positions_go_row_by_row) {
    rk_module *position = ready(ctx, rk_axial_position(ctx, 2, 2, 1));
    SET(rk_child(ctx, position, "weights"), "0", 10, 20);
    SET(rk_child(ctx, position, "weights"), "1", 1, 2);
    expect_close(ctx, rk_call(ctx, position, F32(RK_SHAPE(1, 3, 1), 100, 200, 300)),
                 F32(RK_SHAPE(1, 3, 1), 111, 212, 321), 0);
    rk_call(ctx, position, F32(RK_SHAPE(1, 5, 1), 0, 0, 0, 0, 0));
    expect_failure(ctx, RK_BAD_SHAPE, "has 4 positions, too few");
}

RANK_TEST(axial_positions_never_widen_their_input) {
    rk_module *position = ready(ctx, rk_axial_position(ctx, 2, 2, 2));
    const rk_shape shapes[] = {RK_SHAPE(2), RK_SHAPE(2, 2), RK_SHAPE(1, 2, 1),
                               RK_SHAPE(1, 1, 1, 2)};
    for (int i = 0; i < RK_LENGTH(shapes); i++) {
        rk_call(ctx, position, rk_full(ctx, ctx->device, RK_F32, shapes[i], 0));
        expect_failure(ctx, RK_BAD_SHAPE, "needs [batch, length, 2]");
    }
}

RANK_TEST(pooling_and_flattening_keep_the_batch) {
    rk_tensor *x = F32(RK_SHAPE(1, 2, 1, 2), 1, 3, 5, 9);
    expect_close(ctx, rk_call(ctx, rk_mean_pool(ctx), x), F32(RK_SHAPE(1, 2), 2, 7), 0);
    expect_close(ctx, rk_call(ctx, rk_flatten(ctx), x), F32(RK_SHAPE(1, 4), 1, 3, 5, 9), 0);
}

static void expect_statistics(rk_context *ctx, const rk_module *norm, double mean, double variance,
                              int batches) {
    expect_close(ctx, rk_tensor_of(ctx, norm, "running_mean"), F32(RK_SHAPE(1), mean), 0);
    expect_close(ctx, rk_tensor_of(ctx, norm, "running_var"), F32(RK_SHAPE(1), variance), 0);
    expect_true(ctx, rk_item(ctx, rk_tensor_of(ctx, norm, "num_batches_tracked")) == batches);
}

RANK_TEST(batchnorm_tracks_in_training_and_recalls_in_eval) {
    rk_module *norm = ready(
        ctx,
        rk_batchnorm(ctx, (rk_batchnorm_options){.features = 1, .epsilon = 16, .momentum = 0.25}));
    rk_tensor *x = F32(RK_SHAPE(2, 1), 1, 7); // mean 4; variance 9, or 18 unbiased
    expect_close(ctx, rk_call(ctx, norm, x), F32(RK_SHAPE(2, 1), -0.6, 0.6), 1e-7);
    expect_statistics(ctx, norm, 1, 5.25, 1);
    rk_call(ctx, norm, rk_reshape(ctx, x, RK_SHAPE(1, 1, 2)));
    expect_statistics(ctx, norm, 1.75, 8.4375, 2);

    rk_call(ctx, norm, rk_slice(ctx, x, 0, 0, 0));
    rk_call(ctx, norm, rk_slice(ctx, x, 0, 0, 1));
    expect_failure(ctx, RK_BAD_SHAPE, "more than one value a channel");
    rk_set_training(norm, false);
    expect_close(ctx, rk_call(ctx, norm, rk_slice(ctx, x, 0, 1, 1)),
                 F32(RK_SHAPE(1, 1), (7 - 1.75) / sqrt(8.4375 + 16)), 1e-6);
    expect_statistics(ctx, norm, 1.75, 8.4375, 2);
}

static rk_tensor *mask_of(rk_context *ctx, rk_module *dropout, int64_t first_sample, int64_t rows) {
    ctx->first_sample = first_sample;
    return rk_call(ctx, dropout, rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(rows, 10, 10), 1));
}

static double total(rk_context *ctx, rk_tensor *x) {
    return rk_item(ctx, rk_sum_to(ctx, x, RK_SCALAR));
}

static bool differ(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return total(ctx, rk_relu(ctx, rk_sub(ctx, a, b))) > 0;
}

RANK_TEST(dropout_follows_the_global_sample_and_the_layer) {
    rk_module *first = rk_dropout(ctx, 0.75);
    rk_module *second = rk_dropout(ctx, 0.75);
    ready(ctx, RK_SEQUENTIAL(ctx, first, second));
    rk_tensor *whole = mask_of(ctx, first, 5, 40);
    rk_tensor *pieces[] = {mask_of(ctx, first, 5, 13), mask_of(ctx, first, 18, 27)};
    expect_close(ctx, rk_concat(ctx, pieces, 2, 0), whole, 0);
    expect_close(ctx, rk_mul(ctx, whole, whole), rk_scale(ctx, whole, 4), 0); // each is 0 or 4
    expect_true(ctx, fabs(total(ctx, whole) / 4000 - 1) < 0.1);
    expect_true(ctx, differ(ctx, whole, mask_of(ctx, first, 45, 40)));
    expect_true(ctx, differ(ctx, whole, mask_of(ctx, second, 5, 40)));
    expect_true(ctx, total(ctx, mask_of(ctx, rk_dropout(ctx, 1), 0, 1)) == 0);
    rk_dropout(ctx, 1.5);
    expect_failure(ctx, RK_INVALID, "1.5 is not between 0 and 1");
}

RANK_TEST(dropout_draws_from_a_generator_but_not_in_eval) {
    rk_module *dropout = ready(ctx, rk_dropout(ctx, 0.5));
    rk_rng rng = rk_rng_for(1, "dropout");
    const rk_rng saved = rng;
    dropout->generator = &rng;
    rk_tensor *first = mask_of(ctx, dropout, 0, 1);
    expect_true(ctx, differ(ctx, first, mask_of(ctx, dropout, 0, 1)));
    rng = saved;
    expect_close(ctx, mask_of(ctx, dropout, 9, 1), first, 0);

    rk_set_training(dropout, false);
    expect_close(ctx, mask_of(ctx, dropout, 0, 1),
                 rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(1, 10, 10), 1), 0);
    expect_true(ctx, rng.counter == 100);
}

RANK_TEST(skips_form_a_stack_and_join_with_the_skip_first) {
    rk_module *model = RK_SEQUENTIAL(
        ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_relu_layer(ctx), rk_skip_layer(ctx, RK_PUSH_SKIP),
        rk_skip_layer(ctx, RK_ADD_SKIP), rk_skip_layer(ctx, RK_CONCAT_SKIP));
    expect_close(ctx, rk_call(ctx, model, F32(RK_SHAPE(1, 2), -1, 3)),
                 F32(RK_SHAPE(1, 4), -1, 3, 0, 6), 0);
    rk_call(ctx, model, F32(RK_SHAPE(2), -1, 3));
    expect_failure(ctx, RK_BAD_SHAPE, "in concat_skip '4': concat: f32[2] has no axis 1");
    RK_SEQUENTIAL(ctx, rk_relu_layer(ctx), rk_skip_layer(ctx, RK_ADD_SKIP));
    expect_failure(ctx, RK_INVALID, "layer 1, add_skip, has no push_skip before it");
}

RANK_TEST(losses_give_a_sum_and_a_count) {
    rk_tensor *targets = F32(RK_SHAPE(1, 2), 3, -1);
    expect_true(ctx,
                rk_item(ctx, rk_loss_sum(ctx, RK_MSE, F32(RK_SHAPE(1, 2), 1, 2), targets)) == 13);
    expect_true(ctx, rk_item(ctx, rk_loss_count(ctx, RK_MSE, targets)) == 2);
    rk_loss_sum(ctx, RK_MSE, F32(RK_SHAPE(2, 1), 1, 2), targets);
    expect_failure(ctx, RK_BAD_SHAPE,
                   "in mse: the output is f32[2,1], but the targets are f32[1,2]");

    rk_tensor *logits = F32(RK_SHAPE(3, 2), 0, log(3), 50, 50, 1, 2);
    rk_tensor *classes = TENSOR(ctx, RK_I64, RK_SHAPE(3), 0, 1, RK_IGNORED_INDEX);
    expect_close(ctx, rk_loss_sum(ctx, RK_CROSS_ENTROPY, logits, classes),
                 F32(RK_SCALAR, log(4) + log(2)), 1e-6);
    expect_true(ctx, rk_item(ctx, rk_loss_count(ctx, RK_CROSS_ENTROPY, classes)) == 2);
    rk_loss_sum(ctx, RK_CROSS_ENTROPY, logits, TENSOR(ctx, RK_I64, RK_SHAPE(3), 0, 1, 2));
    expect_failure(ctx, RK_INVALID, "in cross_entropy: index 2 is not between 0 and 1");
}

RANK_TEST(a_layer_says_what_input_it_needs) {
    const struct {
        rk_module *layer;
        const char *message;
    } layers[] = {
        {rk_linear(ctx, 3, 1, true), "in linear '0': needs 3 features on the last axis"},
        {rk_conv2d(ctx, 1, 1, (rk_window){{1, 1}, {1, 1}, {0, 0}}, true), "with 1 channel"},
        {rk_embedding(ctx, 3, 1), "i64 indices"},
        {rk_layernorm(ctx, 3, 1e-5), "needs 3 features on the last axis"},
        {rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, false)), "needs 3 features on axis 1"},
        {rk_attention(ctx, 2, 1, false), "needs [batch, length, dim]"},
        {rk_mean_pool(ctx), "but the input is f32[1,2]"},
    };
    for (int i = 0; i < RK_LENGTH(layers); i++) {
        rk_call(ctx, ready(ctx, RK_SEQUENTIAL(ctx, layers[i].layer)), F32(RK_SHAPE(1, 2), 0, 0));
        expect_failure(ctx, RK_BAD_SHAPE, layers[i].message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_and_conv2d_use_pytorchs_layout),
        cmocka_unit_test(layernorm_takes_the_biased_variance_of_each_row),
        cmocka_unit_test(attention_scales_splits_heads_and_hides_the_future),
        cmocka_unit_test(axial_positions_go_row_by_row),
        cmocka_unit_test(axial_positions_never_widen_their_input),
        cmocka_unit_test(pooling_and_flattening_keep_the_batch),
        cmocka_unit_test(batchnorm_tracks_in_training_and_recalls_in_eval),
        cmocka_unit_test(dropout_follows_the_global_sample_and_the_layer),
        cmocka_unit_test(dropout_draws_from_a_generator_but_not_in_eval),
        cmocka_unit_test(skips_form_a_stack_and_join_with_the_skip_first),
        cmocka_unit_test(losses_give_a_sum_and_a_count),
        cmocka_unit_test(a_layer_says_what_input_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
