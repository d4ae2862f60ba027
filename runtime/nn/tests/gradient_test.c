// Every layer and loss against finite differences, on full and on empty batches, and out of memory.
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/loss.h"
#include "runtime/nn/optimizer.h"
#include "runtime/nn/sequential.h"
#include "runtime/tensor/tests/gradient_check.h"
#include "runtime/tests/testing.h"

enum { TOKENS = 4, MAX_LEAVES = 16 };

typedef struct {
    rk_module *model;
    rk_tensor *x;
} trial;

static rk_tensor *forward(rk_context *ctx, void *user) {
    const trial *given = user;
    return rk_call(ctx, given->model, given->x);
}

static rk_tensor *tokens(rk_context *ctx, rk_shape shape) {
    rk_rng rng = rk_rng_for(1, "tokens");
    return rk_uniform(ctx, ctx->device, RK_I64, shape, &rng, 0, TOKENS);
}

// In f64, and with no tensor constant: a weight of all ones would hide a missing factor.
static trial prepare(rk_context *ctx, rk_module *model, rk_tensor *x) {
    rk_slot_list slots = rk_slots(ctx, model);
    RK_EACH(slot, slots)
        if ((*slot)->dtype == RK_F32) {
            (*slot)->dtype = RK_F64;
            (*slot)->spread = 0.5;
        }
    rk_materialize(ctx, model, 1);
    return (trial){model, x};
}

static void check_gradients(rk_context *ctx, trial given) {
    rk_slot_list parameters = rk_trainable_slots(ctx, given.model);
    if (!expect_true(ctx, parameters.count < MAX_LEAVES))
        return;
    rk_tensor *leaves[MAX_LEAVES] = {given.x};
    int count = given.x->requires_grad;
    RK_EACH(slot, parameters)
        leaves[count++] = (*slot)->tensor;
    rk_test_gradients(ctx, forward, &given, leaves, count);
}

// Tries every budget from nothing to enough. Each attempt must give back all that it took.
static void check_every_budget(rk_context *ctx, trial given) {
    rk_slot_list parameters = rk_trainable_slots(ctx, given.model);
    int64_t resident = ctx->device->live_bytes;
    int failures = 0;
    for (bool fits = false; !fits && !rk_failed(ctx); failures += !fits) {
        ctx->device->budget = resident + failures * (int64_t)sizeof(double);
        rk_scope scope = rk_scope_open(ctx);
        rk_backward(ctx, rk_sum_to(ctx, forward(ctx, &given), RK_SCALAR));
        rk_scope_close(ctx, scope);
        fits = !rk_recover(ctx, RK_OUT_OF_MEMORY);
        rk_clear_gradients(parameters);
        rk_hold(&given.x->grad, NULL);
        expect_true(ctx, ctx->device->live_bytes == resident);
        expect_true(ctx, ctx->records_gradients && ctx->forward_depth == 0);
    }
    expect_true(ctx, failures > 0);
    ctx->device->budget = 0;
}

static rk_module *in_eval(rk_module *model) {
    rk_set_training(model, false);
    return model;
}

static rk_module *tied_head(rk_context *ctx) {
    rk_module *embedding = rk_embedding(ctx, TOKENS, 2);
    rk_module *head = rk_linear(ctx, 2, TOKENS, true);
    rk_tie(ctx, rk_find_slot(head, "weight"), rk_find_slot(embedding, "weight"));
    return RK_SEQUENTIAL(ctx, embedding, head);
}

static rk_module *nested_skips(rk_context *ctx) {
    return RK_SEQUENTIAL(ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_linear(ctx, 2, 3, true),
                         rk_skip_layer(ctx, RK_PUSH_SKIP), rk_tanh_layer(ctx),
                         rk_skip_layer(ctx, RK_ADD_SKIP), rk_skip_layer(ctx, RK_CONCAT_SKIP));
}

static rk_tensor *mse(rk_context *ctx, rk_module *self, rk_tensor *x) {
    (void)self;
    return rk_loss_sum(ctx, RK_MSE, x, rk_detach(ctx, rk_test_leaf(ctx, x->shape, 2)));
}

static rk_tensor *masked_cross_entropy(rk_context *ctx, rk_module *self, rk_tensor *x) {
    (void)self;
    rk_tensor *targets = tokens(ctx, RK_SHAPE(rk_extent(x, 0), rk_extent(x, 1)));
    rk_fill(ctx, rk_slice(ctx, targets, 0, 0, rk_extent(x, 0) / 2), RK_IGNORED_INDEX);
    return rk_loss_sum(ctx, RK_CROSS_ENTROPY, x, targets);
}

// X(name, input, model). The input has n rows.
// clang-format off
#define VALUES(...) rk_test_leaf(ctx, RK_SHAPE(__VA_ARGS__), 1)
#define MODELS(X)                                                                                  \
    X(linear,           VALUES(n, 2, 3),    rk_linear(ctx, 3, 2, true))                            \
    X(linear_unbiased,  VALUES(n, 3),       rk_linear(ctx, 3, 2, false))                           \
    X(conv2d,           VALUES(n, 2, 2, 3), rk_conv2d(ctx, 2, 3, (rk_window){{2, 2}, {1, 2}, {0, 1}}, true)) \
    X(embedding,        tokens(ctx, RK_SHAPE(n, 3)), rk_embedding(ctx, TOKENS, 2))                 \
    X(tied_head,        tokens(ctx, RK_SHAPE(n, 3)), tied_head(ctx))                               \
    X(layernorm,        VALUES(n, 2, 3),    rk_layernorm(ctx, 3, 1e-5))                            \
    X(batchnorm,        VALUES(n, 2),       rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, false)))     \
    X(batchnorm_images, VALUES(n, 2, 1, 2), rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, true)))      \
    X(batchnorm_eval,   VALUES(n, 2, 2),    in_eval(rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, false)))) \
    X(attention,        VALUES(n, 2, 2),    rk_attention(ctx, 2, 1, false))                        \
    X(attention_causal, VALUES(n, 2, 4),    rk_attention(ctx, 4, 2, true))                         \
    X(attention_length, VALUES(1, n, 2),    rk_attention(ctx, 2, 2, true))                         \
    X(axial_position,   VALUES(n, 5, 2),    rk_axial_position(ctx, 2, 3, 2))                       \
    X(dropout,          VALUES(n, 4),       rk_dropout(ctx, 0.25))                                 \
    X(relu,             VALUES(n, 4),       rk_relu_layer(ctx))                                    \
    X(gelu,             VALUES(n, 4),       rk_gelu_layer(ctx))                                    \
    X(tanh,             VALUES(n, 4),       rk_tanh_layer(ctx))                                    \
    X(flatten,          VALUES(n, 2, 2),    rk_flatten(ctx))                                       \
    X(mean_pool,        VALUES(n, 2, 2, 3), rk_mean_pool(ctx))                                     \
    X(nested_skips,     VALUES(n, 2),       nested_skips(ctx))                                     \
    X(mse,              VALUES(n, 2),       rk_module_new(ctx, "loss", mse, NULL))                 \
    X(cross_entropy,    VALUES(n, 2, TOKENS), rk_module_new(ctx, "loss", masked_cross_entropy, NULL))

// The gradients are checked last, so they also show that running out of memory left no trace.
#define DEFINE_TEST(name, input, ...)                                                              \
    RANK_TEST(gradient_of_##name) {                                                                \
        for (int64_t n = 0; n <= 3 && !rk_failed(ctx); n += 3) {                                   \
            trial given = prepare(ctx, __VA_ARGS__, input);                                        \
            if (n > 0)                                                                             \
                check_every_budget(ctx, given);                                                    \
            check_gradients(ctx, given);                                                           \
        }                                                                                          \
    }
#define LIST_TEST(name, ...) cmocka_unit_test(gradient_of_##name),
// clang-format on

MODELS(DEFINE_TEST)

int main(void) {
    const struct CMUnitTest tests[] = {MODELS(LIST_TEST)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
