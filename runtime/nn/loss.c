#include "runtime/nn/loss.h"

static rk_tensor *squared_errors(rk_context *ctx, rk_tensor *output, rk_tensor *targets) {
    if (!rk_require(
            ctx, rk_shape_equal(output->shape, targets->shape) && output->dtype == targets->dtype,
            RK_BAD_SHAPE, "the output is %s, but the targets are %s", rk_tensor_label(output).text,
            rk_tensor_label(targets).text))
        return NULL;
    rk_tensor *error = rk_sub(ctx, output, targets);
    return rk_mul(ctx, error, error);
}

rk_tensor *rk_counted_mask(rk_context *ctx, const rk_tensor *indices, rk_dtype dtype) {
    if (!rk_given(ctx, indices, "counted_mask"))
        return NULL;
    rk_tensor *mask = rk_empty(ctx, indices->device, dtype, indices->shape);
    rk_map_into(ctx, mask, RK_DIFFERS, (rk_operands){.a = indices, .p = RK_IGNORED_INDEX});
    return rk_failed(ctx) ? NULL : mask;
}

static rk_tensor *surprisals(rk_context *ctx, rk_tensor *output, rk_tensor *targets,
                             double smoothing) {
    rk_tensor *logs = rk_log_softmax(ctx, output);
    rk_tensor *terms = rk_scale(ctx, rk_pick(ctx, logs, targets), smoothing - 1);
    if (!terms || smoothing == 0)
        return terms;
    rk_shape per_row = logs->shape;
    per_row.extent[per_row.axes - 1] = 1;
    rk_tensor *means = rk_reshape(ctx, rk_mean_to(ctx, logs, per_row), terms->shape);
    means = rk_mul(ctx, means, rk_counted_mask(ctx, targets, terms->dtype));
    return rk_sub(ctx, terms, rk_scale(ctx, means, smoothing));
}

rk_tensor *rk_loss_sum(rk_context *ctx, rk_loss loss, rk_tensor *output, rk_tensor *targets) {
    return rk_smoothed_loss_sum(ctx, loss, 0, output, targets);
}

rk_tensor *rk_smoothed_loss_sum(rk_context *ctx, rk_loss loss, double smoothing, rk_tensor *output,
                                rk_tensor *targets) {
    const char *name = loss == RK_MSE ? "mse" : "cross_entropy";
    if (!rk_together(ctx, output, targets, name))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    output = rk_upcast(ctx, output);
    targets = rk_upcast(ctx, targets);
    rk_tensor *terms = rk_failed(ctx)   ? NULL
                       : loss == RK_MSE ? squared_errors(ctx, output, targets)
                                        : surprisals(ctx, output, targets, smoothing);
    rk_tensor *sum = rk_sum_to(ctx, terms, RK_SCALAR);
    if (!sum)
        rk_error_prefix(&ctx->error, "in %s", name);
    return rk_scope_return(ctx, scope, sum);
}

rk_tensor *rk_loss_count(rk_context *ctx, rk_loss loss, const rk_tensor *targets) {
    if (!rk_given(ctx, targets, "loss_count"))
        return NULL;
    if (loss == RK_MSE)
        return rk_full(ctx, targets->device, RK_I64, RK_SCALAR, (double)rk_count(targets));
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *counted = rk_counted_mask(ctx, targets, RK_I64);
    rk_tensor *count = rk_empty(ctx, targets->device, RK_I64, RK_SCALAR);
    rk_reduce_into(ctx, count, RK_SUM, counted);
    return rk_scope_return(ctx, scope, count);
}
