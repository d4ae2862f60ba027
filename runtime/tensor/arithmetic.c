// Element-wise operations and reductions, each beside its derivative.
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/ops.h"

static bool is_floating(rk_context *ctx, const rk_tensor *x, const char *operation) {
    return rk_given(ctx, x, operation) &&
           rk_require(ctx, rk_dtype_is_floating(x->dtype), RK_BAD_SHAPE,
                      "%s: %s is not floating-point", operation, rk_tensor_label(x).text);
}

static rk_tensor *binary_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    rk_formula formula = *(const rk_formula *)node->settings;
    if (formula == RK_MUL)
        return rk_mul(ctx, gradient, node->saved[1 - input]);
    return formula == RK_SUB && input == 1 ? rk_scale(ctx, gradient, -1) : gradient;
}

static bool are_alike(rk_context *ctx, const rk_tensor *a, const rk_tensor *b,
                      const char *operation) {
    return rk_together(ctx, a, b, operation) && is_floating(ctx, a, operation) &&
           rk_require(ctx, a->dtype == b->dtype, RK_BAD_SHAPE, "%s: %s and %s differ in dtype",
                      operation, rk_tensor_label(a).text, rk_tensor_label(b).text);
}

static rk_tensor *binary(rk_context *ctx, rk_formula formula, rk_tensor *a, rk_tensor *b) {
    const char *name = rk_formula_label(formula);
    if (!are_alike(ctx, a, b, name))
        return NULL;
    bool product = formula == RK_MUL; // each factor is needed only for the other's gradient
    return rk_record(ctx, rk_map(ctx, formula, (rk_operands){.a = a, .b = b}),
                     (rk_operation){
                         .name = name,
                         .derivative = binary_derivative,
                         .saved = {product && b->requires_grad ? a : NULL,
                                   product && a->requires_grad ? b : NULL},
                         RK_INPUTS(a, b),
                         RK_SETTINGS(formula),
                     });
}

rk_tensor *rk_add(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return binary(ctx, RK_ADD, a, b);
}

rk_tensor *rk_sub(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return binary(ctx, RK_SUB, a, b);
}

rk_tensor *rk_mul(rk_context *ctx, rk_tensor *a, rk_tensor *b) {
    return binary(ctx, RK_MUL, a, b);
}

// The addend is the first input, so that its gradient is ready first, as after two operations.
static rk_tensor *mul_add_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                     int input) {
    return input == 0 ? gradient : rk_mul(ctx, gradient, node->saved[2 - input]);
}

rk_tensor *rk_mul_add(rk_context *ctx, rk_tensor *a, rk_tensor *b, rk_tensor *c) {
    if (!are_alike(ctx, a, b, "mul_add") || !are_alike(ctx, a, c, "mul_add"))
        return NULL;
    return rk_record(ctx, rk_map(ctx, RK_MUL_ADD, (rk_operands){.a = a, .b = b, .c = c}),
                     (rk_operation){
                         .name = "mul_add",
                         .derivative = mul_add_derivative,
                         .saved = {b->requires_grad ? a : NULL, a->requires_grad ? b : NULL},
                         RK_INPUTS(c, a, b),
                     });
}

typedef struct {
    rk_formula forward, backward;
    enum { SAVES_NOTHING, SAVES_INPUT, SAVES_OUTPUT } saves; // as `b` of the backward formula
    double p;
} unary_function;

static rk_tensor *unary_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                   int input) {
    (void)input;
    const unary_function *function = node->settings;
    return rk_map(ctx, function->backward,
                  (rk_operands){.a = gradient, .b = node->saved[0], .p = function->p});
}

static rk_tensor *unary(rk_context *ctx, rk_tensor *x, unary_function function) {
    const char *name = rk_formula_label(function.forward);
    if (!is_floating(ctx, x, name))
        return NULL;
    rk_tensor *y = rk_map(ctx, function.forward, (rk_operands){.a = x, .p = function.p});
    const rk_tensor *saved[] = {[SAVES_NOTHING] = NULL, [SAVES_INPUT] = x, [SAVES_OUTPUT] = y};
    return rk_record(ctx, y,
                     (rk_operation){.name = name,
                                    .derivative = unary_derivative,
                                    .saved = {saved[function.saves]},
                                    RK_INPUTS(x),
                                    RK_SETTINGS(function)});
}

rk_tensor *rk_scale(rk_context *ctx, rk_tensor *x, double factor) {
    return unary(ctx, x, (unary_function){RK_AFFINE, RK_AFFINE, SAVES_NOTHING, factor});
}

rk_tensor *rk_rsqrt(rk_context *ctx, rk_tensor *x, double epsilon) {
    return unary(ctx, x, (unary_function){RK_RSQRT, RK_RSQRT_GRAD, SAVES_OUTPUT, epsilon});
}

rk_tensor *rk_relu(rk_context *ctx, rk_tensor *x) {
    return unary(ctx, x, (unary_function){RK_RELU, RK_RELU_GRAD, SAVES_OUTPUT, 0});
}

rk_tensor *rk_tanh(rk_context *ctx, rk_tensor *x) {
    return unary(ctx, x, (unary_function){RK_TANH, RK_TANH_GRAD, SAVES_OUTPUT, 0});
}

rk_tensor *rk_gelu(rk_context *ctx, rk_tensor *x) {
    return unary(ctx, x, (unary_function){RK_GELU, RK_GELU_GRAD, SAVES_INPUT, 0});
}

static rk_tensor *cast_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                  int input) {
    (void)input;
    return rk_cast(ctx, gradient, *(const rk_dtype *)node->settings);
}

rk_tensor *rk_cast(rk_context *ctx, rk_tensor *x, rk_dtype dtype) {
    if (!rk_given(ctx, x, "cast"))
        return NULL;
    if (x->dtype == dtype)
        return x;
    if (!rk_require(ctx, rk_dtype_is_floating(x->dtype) && rk_dtype_is_floating(dtype),
                    RK_BAD_SHAPE, "cast: %s and %s must both be floating-point",
                    rk_tensor_label(x).text, rk_dtype_name(dtype)))
        return NULL;
    return rk_record(
        ctx, rk_expand(ctx, x, dtype, x->shape),
        (rk_operation){
            .name = "cast", .derivative = cast_derivative, RK_INPUTS(x), RK_SETTINGS(x->dtype)});
}

static bool is_half(const rk_tensor *x) {
    return x && rk_dtype_is_half(x->dtype);
}

rk_tensor *rk_upcast(rk_context *ctx, rk_tensor *x) {
    return is_half(x) ? rk_cast(ctx, x, RK_F32) : x;
}

static rk_tensor *sum_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                 int input) {
    return rk_expand(ctx, gradient, gradient->dtype, node->inputs[input].shape);
}

rk_tensor *rk_sum_to(rk_context *ctx, rk_tensor *x, rk_shape shape) {
    return rk_record(ctx, rk_reduce_to(ctx, RK_SUM, x, shape),
                     (rk_operation){.name = "sum", .derivative = sum_derivative, RK_INPUTS(x)});
}

// One over the number of terms in each sum; 0 if there are none.
static double share_of_one(const rk_tensor *terms, const rk_tensor *sums) {
    return rk_count(terms) ? (double)rk_count(sums) / (double)rk_count(terms) : 0;
}

rk_tensor *rk_mean_to(rk_context *ctx, rk_tensor *x, rk_shape shape) {
    if (is_half(x))
        return rk_cast(ctx, rk_mean_to(ctx, rk_upcast(ctx, x), shape), x->dtype);
    rk_tensor *sum = rk_sum_to(ctx, x, shape);
    return rk_scale(ctx, sum, share_of_one(x, sum));
}

// The sum of x, or of its squares, over the number of terms. Without history.
static rk_tensor *average(rk_context *ctx, rk_reduction how, const rk_tensor *x, rk_shape shape) {
    rk_tensor *sum = rk_reduce_to(ctx, how, x, shape);
    rk_scale_in_place(ctx, sum, share_of_one(x, sum));
    return sum;
}

// dx = (dy - mean(dy) - y mean(dy y)) / deviation
static rk_tensor *standardize_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                         int input) {
    (void)input;
    const rk_tensor *y = node->saved[0];
    const rk_tensor *inverse_deviation = node->saved[1];
    rk_tensor *dx = rk_map(ctx, RK_MUL, (rk_operands){.a = gradient, .b = y});
    const rk_tensor *slope = average(ctx, RK_SUM, dx, inverse_deviation->shape);
    const rk_tensor *offset = average(ctx, RK_SUM, gradient, inverse_deviation->shape);
    rk_map_into(ctx, dx, RK_SUB_PRODUCT, (rk_operands){.a = gradient, .b = y, .c = slope});
    rk_map_into(ctx, dx, RK_SUB_SCALE, (rk_operands){.a = dx, .b = offset, .c = inverse_deviation});
    return dx;
}

rk_tensor *rk_standardize(rk_context *ctx, rk_tensor *x, rk_shape shape, double epsilon,
                          rk_moments *moments) {
    *moments = (rk_moments){0};
    if (!is_floating(ctx, x, "standardize"))
        return NULL;
    if (is_half(x))
        return rk_cast(ctx, rk_standardize(ctx, rk_upcast(ctx, x), shape, epsilon, moments),
                       x->dtype);
    moments->mean = average(ctx, RK_SUM, x, shape);
    rk_tensor *y = rk_map(ctx, RK_SUB, (rk_operands){.a = x, .b = moments->mean});
    moments->variance = average(ctx, RK_SUM_OF_SQUARES, y, shape);
    const rk_tensor *inverse_deviation =
        rk_map(ctx, RK_RSQRT, (rk_operands){.a = moments->variance, .p = epsilon});
    rk_map_into(ctx, y, RK_MUL, (rk_operands){.a = y, .b = inverse_deviation});
    return rk_record(ctx, y,
                     (rk_operation){.name = "standardize",
                                    .derivative = standardize_derivative,
                                    .saved = {y, inverse_deviation},
                                    RK_INPUTS(x)});
}

static rk_tensor *reduce_last_axis(rk_context *ctx, rk_reduction how, const rk_tensor *x) {
    if (rk_failed(ctx))
        return NULL;
    rk_shape shape = x->shape;
    shape.extent[shape.axes - 1] = 1;
    return rk_reduce_to(ctx, how, x, shape);
}

// x less its maximum, so that exp cannot overflow.
static rk_tensor *shifted_logits(rk_context *ctx, const rk_tensor *x, const char *operation) {
    if (!is_floating(ctx, x, operation) || !rk_require(ctx, x->shape.axes > 0, RK_BAD_SHAPE,
                                                       "%s: a scalar has no last axis", operation))
        return NULL;
    return rk_map(ctx, RK_SUB, (rk_operands){.a = x, .b = reduce_last_axis(ctx, RK_MAX, x)});
}

// dx = y dy - y sum(y dy)
static rk_tensor *softmax_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                     int input) {
    (void)input;
    rk_tensor *y = node->saved[0];
    rk_tensor *weighted = rk_mul(ctx, gradient, y);
    rk_tensor *total = reduce_last_axis(ctx, RK_SUM, weighted);
    return rk_map(ctx, RK_SUB_PRODUCT, (rk_operands){.a = weighted, .b = y, .c = total});
}

rk_tensor *rk_softmax(rk_context *ctx, rk_tensor *x) {
    if (is_half(x))
        return rk_cast(ctx, rk_softmax(ctx, rk_upcast(ctx, x)), x->dtype);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *y = shifted_logits(ctx, x, "softmax");
    rk_map_into(ctx, y, RK_EXP, (rk_operands){.a = y});
    rk_map_into(ctx, y, RK_DIV, (rk_operands){.a = y, .b = reduce_last_axis(ctx, RK_SUM, y)});
    y = rk_scope_return(ctx, scope, y);
    return rk_record(
        ctx, y,
        (rk_operation){
            .name = "softmax", .derivative = softmax_derivative, .saved = {y}, RK_INPUTS(x)});
}

// dx = dy - exp(y) sum(dy)
static rk_tensor *log_softmax_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                         int input) {
    (void)input;
    rk_tensor *probabilities = rk_map(ctx, RK_EXP, (rk_operands){.a = node->saved[0]});
    rk_tensor *total = reduce_last_axis(ctx, RK_SUM, gradient);
    return rk_map(ctx, RK_SUB_PRODUCT,
                  (rk_operands){.a = gradient, .b = probabilities, .c = total});
}

rk_tensor *rk_log_softmax(rk_context *ctx, rk_tensor *x) {
    if (is_half(x))
        return rk_cast(ctx, rk_log_softmax(ctx, rk_upcast(ctx, x)), x->dtype);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *y = shifted_logits(ctx, x, "log_softmax");
    rk_tensor *total = reduce_last_axis(ctx, RK_SUM, rk_map(ctx, RK_EXP, (rk_operands){.a = y}));
    rk_map_into(ctx, total, RK_LOG, (rk_operands){.a = total});
    rk_map_into(ctx, y, RK_SUB, (rk_operands){.a = y, .b = total});
    y = rk_scope_return(ctx, scope, y);
    return rk_record(ctx, y,
                     (rk_operation){.name = "log_softmax",
                                    .derivative = log_softmax_derivative,
                                    .saved = {y},
                                    RK_INPUTS(x)});
}
