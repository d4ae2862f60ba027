#include "runtime/tensor/tests/gradient_check.h"

#include <math.h>

#include "runtime/tests/testing.h"

// With this step, truncation and rounding each leave an error near 1e-10.
static const double step = 1e-6;
static const double tolerance = 1e-7;

rk_tensor *rk_test_leaf(rk_context *ctx, rk_shape shape, uint64_t seed) {
    rk_rng rng = rk_rng_for(seed, "leaf");
    rk_tensor *leaf = rk_uniform(ctx, ctx->device, RK_F64, shape, &rng, -1, 1);
    if (leaf)
        leaf->requires_grad = true;
    return leaf;
}

typedef struct {
    rk_test_function function;
    void *user;
    rk_tensor *weights; // random, so that no two errors in the output's gradient cancel
} objective;

static double evaluate_at(rk_context *ctx, const objective *goal, rk_tensor *element, double x) {
    rk_scope scope = rk_scope_open(ctx);
    rk_fill(ctx, element, x);
    rk_tensor *y = goal->function(ctx, goal->user);
    rk_tensor *terms = rk_map(ctx, RK_MUL, (rk_operands){.a = y, .b = goal->weights});
    double value = rk_item(ctx, rk_reduce_to(ctx, RK_SUM, terms, RK_SCALAR));
    rk_scope_close(ctx, scope);
    return value;
}

static void check_leaf(rk_context *ctx, const objective *goal, rk_tensor *leaf, int number) {
    if (!rk_require(ctx, leaf->grad && rk_shape_equal(leaf->grad->shape, leaf->shape), RK_ASSERTION,
                    "leaf %d has no gradient of its own shape", number))
        return;
    for (int64_t i = 0; i < rk_count(leaf) && !rk_failed(ctx); i++) {
        rk_tensor *element = rk_alias(ctx, leaf, i, RK_SCALAR);
        double x = rk_item(ctx, element);
        double above = evaluate_at(ctx, goal, element, x + step);
        double below = evaluate_at(ctx, goal, element, x - step);
        rk_fill(ctx, element, x);
        double slope = (above - below) / (2 * step);
        double gradient = rk_item(ctx, rk_alias(ctx, leaf->grad, i, RK_SCALAR));
        if (!(fabs(gradient - slope) <= tolerance * fmax(1, fabs(slope))))
            rk_fail(ctx, RK_ASSERTION, "leaf %d, element %lld: the gradient is %.9g, not %.9g",
                    number, (long long)i, gradient, slope);
    }
}

bool rk_test_gradients(rk_context *ctx, rk_test_function function, void *user,
                       rk_tensor *const *leaves, int count) {
    if (rk_failed(ctx))
        return false;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *y = function(ctx, user);
    if (rk_given(ctx, y, "gradient check")) {
        rk_rng rng = rk_rng_for(0, "weights");
        objective goal = {function, user,
                          rk_uniform(ctx, y->device, RK_F64, y->shape, &rng, 0.5, 1.5)};
        rk_backward_from(ctx, &y, &goal.weights, 1);
        bool recorded = ctx->records_gradients;
        ctx->records_gradients = false;
        for (int i = 0; i < count; i++)
            check_leaf(ctx, &goal, leaves[i], i);
        ctx->records_gradients = recorded;
    }
    return rk_scope_close(ctx, scope) == RK_OK;
}
