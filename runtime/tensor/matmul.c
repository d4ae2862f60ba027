// Matrix products.
#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/grouped_product.h"
#include "runtime/tensor/ops.h"

static bool can_multiply(const rk_tensor *a, bool transpose_a, const rk_tensor *b,
                         bool transpose_b) {
    if (a->shape.axes < 2 || a->shape.axes != b->shape.axes || a->dtype != b->dtype ||
        !rk_dtype_is_floating(a->dtype))
        return false;
    for (int axis = 0; axis < a->shape.axes - 2; axis++)
        if (rk_extent(a, axis) != rk_extent(b, axis))
            return false;
    return rk_extent(a, transpose_a ? -2 : -1) == rk_extent(b, transpose_b ? -1 : -2);
}

// The result has this shape, and as many elements as the product.
static rk_tensor *run_product(rk_context *ctx, const rk_tensor *a, const rk_tensor *b,
                              const rk_product *product, rk_shape shape) {
    if (!rk_use(ctx, RK_READS, a) || !rk_use(ctx, RK_READS, b))
        return NULL;
    rk_tensor *out = rk_empty(ctx, a->device, a->dtype, shape);
    if (rk_count(out) == 0)
        return out;
    rk_view views[] = {rk_view_of(out), rk_view_of(a), rk_view_of(b)};
    rk_status status =
        a->device->kernels->matmul(a->device, &views[0], &views[1], &views[2], product);
    return rk_kernel_done(ctx, a->device, status) == RK_OK ? out : NULL;
}

static rk_tensor *multiply(rk_context *ctx, const rk_tensor *a, bool transpose_a,
                           const rk_tensor *b, bool transpose_b) {
    if (!rk_together(ctx, a, b, "matmul") ||
        !rk_require(ctx, can_multiply(a, transpose_a, b, transpose_b), RK_BAD_SHAPE,
                    "matmul: cannot multiply %s by %s%s", rk_tensor_label(a).text,
                    transpose_b ? "the transpose of " : "", rk_tensor_label(b).text))
        return NULL;
    rk_shape shape = a->shape;
    rk_product product = {
        .batches = rk_shape_product(shape, 0, shape.axes - 2),
        .m = rk_extent(a, transpose_a ? -1 : -2),
        .k = rk_extent(a, transpose_a ? -2 : -1),
        .n = rk_extent(b, transpose_b ? -2 : -1),
        .transpose_a = transpose_a,
        .transpose_b = transpose_b,
    };
    shape.extent[shape.axes - 2] = product.m;
    shape.extent[shape.axes - 1] = product.n;
    return run_product(ctx, a, b, &product, shape);
}

static rk_tensor *matmul_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    bool transpose_b = *(const bool *)node->settings;
    const rk_tensor *a = node->saved[0];
    const rk_tensor *b = node->saved[1];
    if (input == 0)
        return multiply(ctx, gradient, false, b, !transpose_b);
    return transpose_b ? multiply(ctx, gradient, true, a, false)
                       : multiply(ctx, a, true, gradient, false);
}

static rk_tensor *matmul(rk_context *ctx, rk_tensor *a, rk_tensor *b, bool transpose_b) {
    rk_tensor *out = multiply(ctx, a, false, b, transpose_b);
    if (!out)
        return NULL;
    return rk_record(ctx, out,
                     (rk_operation){
                         .name = "matmul",
                         .derivative = matmul_derivative,
                         .saved = {b->requires_grad ? a : NULL, a->requires_grad ? b : NULL},
                         RK_INPUTS(a, b),
                         RK_SETTINGS(transpose_b),
                     });
}

rk_tensor *rk_matmul(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return matmul(ctx, a, b, false);
}

rk_tensor *rk_matmul_transposed(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return matmul(ctx, a, b, true);
}

// The inputs are x and the weight, after any bias: the order in which two operations would give
// their gradients.
static rk_tensor *project_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                     int input) {
    const rk_product *forward = node->settings;
    const rk_shape shape = node->inputs[input].shape;
    if (input == node->input_count - 1)
        return run_product(
            ctx, gradient, node->saved[0],
            &(rk_product){1, forward->n, forward->k, forward->m, .transpose_a = true}, shape);
    if (input == node->input_count - 2)
        return run_product(
            ctx, gradient, node->saved[1],
            &(rk_product){1, forward->m, forward->k, forward->n, .transpose_a = false}, shape);
    return gradient;
}

rk_tensor *rk_project(rk_context *ctx, rk_tensor *x, rk_tensor *weight, rk_tensor *bias) {
    if (!rk_together(ctx, x, weight, "linear") ||
        !rk_require(ctx,
                    x->shape.axes > 0 && weight->shape.axes == 2 &&
                        rk_extent(x, -1) == rk_extent(weight, 1) && x->dtype == weight->dtype &&
                        rk_dtype_is_floating(x->dtype),
                    RK_BAD_SHAPE, "linear: cannot multiply %s by the transpose of %s",
                    rk_tensor_label(x).text, rk_tensor_label(weight).text) ||
        !rk_require(ctx, !bias || bias->dtype == x->dtype, RK_BAD_SHAPE,
                    "linear: %s and %s differ in dtype", rk_tensor_label(x).text,
                    rk_tensor_label(bias).text))
        return NULL;
    rk_shape shape = x->shape;
    const rk_product product = {.batches = 1,
                                .m = rk_shape_product(shape, 0, shape.axes - 1),
                                .n = rk_extent(weight, 0),
                                .k = rk_extent(weight, 1),
                                .transpose_b = true};
    shape.extent[shape.axes - 1] = product.n;
    rk_tensor *y = run_product(ctx, x, weight, &product, shape);
    if (bias)
        rk_add_in_place(ctx, y, bias);
    rk_tensor *const inputs[] = {bias, x, weight};
    return rk_record(
        ctx, y,
        (rk_operation){
            .name = "linear",
            .derivative = project_derivative,
            .saved = {weight->requires_grad ? x : NULL, x->requires_grad ? weight : NULL},
            .inputs = bias ? inputs : inputs + 1,
            .input_count = bias ? 3 : 2,
            RK_SETTINGS(product),
        });
}

// A group's rows of x [rows, width], and its matrix of x [groups, height, width].
static rk_tensor *rows_at(rk_context *ctx, const rk_tensor *x, int64_t first, int64_t count) {
    return rk_alias(ctx, x, first * rk_extent(x, 1), RK_SHAPE(count, rk_extent(x, 1)));
}

static rk_tensor *matrix_at(rk_context *ctx, const rk_tensor *x, int64_t group) {
    rk_shape shape = rk_shape_of_row(x->shape);
    return rk_alias(ctx, x, group * rk_shape_count(shape), shape);
}

static rk_tensor *multiply_groups(rk_context *ctx, const rk_tensor *x, const rk_tensor *weights,
                                  bool transpose, const int64_t *rows_each) {
    rk_tensor *y = rk_empty(ctx, x->device, x->dtype,
                            RK_SHAPE(rk_extent(x, 0), rk_extent(weights, transpose ? 1 : 2)));
    for (int64_t i = 0, first = 0; y && i < rk_extent(weights, 0); first += rows_each[i++]) {
        rk_scope scope = rk_scope_open(ctx);
        rk_tensor *rows = rows_at(ctx, x, first, rows_each[i]);
        rk_tensor *product = multiply(ctx, rows, false, matrix_at(ctx, weights, i), transpose);
        rk_copy_into(ctx, rows_at(ctx, y, first, rows_each[i]), product);
        rk_scope_close(ctx, scope);
    }
    return y;
}

static rk_tensor *groups_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    const int64_t *rows_each = node->settings;
    if (input == 0)
        return multiply_groups(ctx, gradient, node->saved[1], false, rows_each);
    rk_tensor *all = rk_empty(ctx, gradient->device, gradient->dtype, node->inputs[1].shape);
    for (int64_t i = 0, first = 0; i < rk_extent(all, 0); first += rows_each[i++]) {
        rk_scope scope = rk_scope_open(ctx);
        rk_tensor *x = rows_at(ctx, node->saved[0], first, rows_each[i]);
        rk_tensor *own = multiply(ctx, rows_at(ctx, gradient, first, rows_each[i]), true, x, false);
        rk_copy_into(ctx, matrix_at(ctx, all, i), own);
        rk_scope_close(ctx, scope);
    }
    return all;
}

static bool are_groups_of(const rk_tensor *x, const rk_tensor *weights, const int64_t *rows_each) {
    if (x->shape.axes != 2 || weights->shape.axes != 3 || rk_extent(x, 1) != rk_extent(weights, 2))
        return false;
    int64_t left = rk_extent(x, 0);
    for (int64_t i = 0; i < rk_extent(weights, 0); left -= rows_each[i++])
        if (rows_each[i] < 0 || rows_each[i] > left)
            return false;
    return left == 0;
}

rk_tensor *rk_project_groups(rk_context *ctx, rk_tensor *x, rk_tensor *weights,
                             const int64_t *rows_each) {
    if (!rk_together(ctx, x, weights, "project_groups") ||
        !rk_require(ctx, are_groups_of(x, weights, rows_each), RK_BAD_SHAPE,
                    "project_groups: the groups of rows of %s do not fit the matrices %s",
                    rk_tensor_label(x).text, rk_tensor_label(weights).text))
        return NULL;
    return rk_record(
        ctx, multiply_groups(ctx, x, weights, true, rows_each),
        (rk_operation){
            .name = "project_groups",
            .derivative = groups_derivative,
            .saved = {weights->requires_grad ? x : NULL, x->requires_grad ? weights : NULL},
            RK_INPUTS(x, weights),
            .settings = rows_each,
            .settings_size = rk_extent(weights, 0) * sizeof *rows_each,
        });
}
