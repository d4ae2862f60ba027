#include "runtime/nn/batchnorm.h"

#include <string.h>

static const char kind[] = "batchnorm";

const rk_batchnorm_options *rk_batchnorm_options_of(const rk_module *module) {
    return strcmp(module->kind, kind) == 0 ? module->state : NULL;
}

bool rk_batchnorm_channels(rk_context *ctx, const rk_module *self, const rk_tensor *x,
                           rk_shape *per_channel) {
    const rk_batchnorm_options *options = self->state;
    if (!rk_require(ctx, x->shape.axes >= 2 && rk_extent(x, 1) == options->features, RK_BAD_SHAPE,
                    "needs %s on axis 1, but the input is %s",
                    rk_count_label(options->features, "feature").text, rk_tensor_label(x).text))
        return false;
    *per_channel = RK_SHAPE(options->features);
    while (per_channel->axes < x->shape.axes - 1)
        per_channel->extent[per_channel->axes++] = 1;
    return true;
}

static void blend(rk_context *ctx, rk_module *self, const char *name, const rk_tensor *batch,
                  double weight) {
    const rk_batchnorm_options *options = self->state;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *running = rk_tensor_of(ctx, self, name);
    rk_preserve_version(ctx, running); // an earlier forward's backward may be still to come
    rk_map_into(ctx, running, RK_MIX,
                (rk_operands){.a = running,
                              .b = rk_alias(ctx, batch, 0, RK_SHAPE(options->features)),
                              .p = 1 - options->momentum,
                              .q = weight});
    rk_scope_close(ctx, scope);
}

bool rk_batchnorm_can_track(rk_context *ctx, int64_t count) {
    return count > 0 &&
           rk_require(ctx, count > 1, RK_BAD_SHAPE,
                      "training needs more than one value a channel to take statistics from");
}

rk_status rk_batchnorm_track(rk_context *ctx, rk_module *self, const rk_tensor *mean,
                             const rk_tensor *variance, double factor) {
    const rk_batchnorm_options *options = self->state;
    if (!self->training || options->untracked)
        return rk_status_of(ctx);
    blend(ctx, self, "running_mean", mean, options->momentum);
    blend(ctx, self, "running_var", variance, options->momentum * factor);
    rk_tensor *batches = rk_tensor_of(ctx, self, "num_batches_tracked");
    return rk_map_into(ctx, batches, RK_AFFINE, (rk_operands){.a = batches, .p = 1, .q = 1});
}

static rk_tensor *spread_out(rk_context *ctx, const rk_module *self, const char *name,
                             rk_shape per_channel) {
    return rk_reshape(ctx, rk_upcast(ctx, rk_tensor_of(ctx, self, name)), per_channel);
}

rk_tensor *rk_batchnorm_affine(rk_context *ctx, rk_module *self, rk_tensor *normal,
                               rk_shape per_channel) {
    rk_tensor *weight = spread_out(ctx, self, "weight", per_channel);
    return rk_mul_add(ctx, normal, weight, spread_out(ctx, self, "bias", per_channel));
}

static rk_tensor *pass_gradient_on(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                   int input) {
    (void)ctx, (void)node, (void)input;
    return gradient;
}

// PyTorch's layer is one operation, which saves the running statistics for its backward. So they
// must not be overwritten until then.
static rk_tensor *save_running_statistics(rk_context *ctx, const rk_module *self, rk_tensor *y) {
    return rk_record(ctx, rk_detach(ctx, y),
                     (rk_operation){.name = kind,
                                    .derivative = pass_gradient_on,
                                    .saved = {rk_tensor_of(ctx, self, "running_mean"),
                                              rk_tensor_of(ctx, self, "running_var")},
                                    RK_INPUTS(y)});
}

static rk_tensor *by_the_batch(rk_context *ctx, rk_module *self, rk_tensor *x,
                               rk_shape per_channel) {
    const rk_batchnorm_options *options = self->state;
    rk_moments batch;
    rk_tensor *normal = rk_standardize(ctx, x, per_channel, options->epsilon, &batch);
    int64_t count = rk_count(x) / options->features;
    if (rk_batchnorm_can_track(ctx, count))
        rk_batchnorm_track(ctx, self, batch.mean, batch.variance,
                           (double)count / (double)(count - 1));
    return normal;
}

static rk_tensor *by_running_statistics(rk_context *ctx, rk_module *self, rk_tensor *x,
                                        rk_shape per_channel) {
    const rk_batchnorm_options *options = self->state;
    rk_tensor *centered = rk_sub(ctx, x, spread_out(ctx, self, "running_mean", per_channel));
    rk_tensor *variance = spread_out(ctx, self, "running_var", per_channel);
    return rk_mul(ctx, centered, rk_rsqrt(ctx, variance, options->epsilon));
}

rk_tensor *rk_batchnorm_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_batchnorm_options *options = self->state;
    rk_shape per_channel;
    if (!rk_batchnorm_channels(ctx, self, x, &per_channel))
        return NULL;
    rk_tensor *normal = (self->training || options->untracked
                             ? by_the_batch
                             : by_running_statistics)(ctx, self, rk_upcast(ctx, x), per_channel);
    rk_tensor *y = rk_cast(ctx, rk_batchnorm_affine(ctx, self, normal, per_channel), x->dtype);
    return options->untracked ? y : save_running_statistics(ctx, self, y);
}

rk_module *rk_batchnorm(rk_context *ctx, rk_batchnorm_options options) {
    if (!rk_require(ctx, options.features > 0, RK_INVALID,
                    "batchnorm: it needs at least one feature"))
        return NULL;
    rk_shape shape = RK_SHAPE(options.features);
    rk_module *module = rk_module_new(ctx, kind, rk_batchnorm_forward, RK_COPY_OF(ctx, options));
    rk_add_parameter(ctx, module, "weight", shape, 1, 0);
    rk_add_parameter(ctx, module, "bias", shape, 0, 0);
    if (options.untracked)
        return module;
    rk_add_slot(ctx, module, "running_mean", (rk_slot){.role = RK_BUFFER, .shape = shape});
    rk_add_slot(ctx, module, "running_var",
                (rk_slot){.role = RK_BUFFER, .shape = shape, .center = 1});
    rk_add_slot(ctx, module, "num_batches_tracked", (rk_slot){.role = RK_BUFFER, .dtype = RK_I64});
    return module;
}
