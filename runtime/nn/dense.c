// Layers that are a matrix product or a look-up.
#include <math.h>

#include "runtime/nn/layers.h"

rk_tensor *rk_apply_linear(rk_context *ctx, rk_tensor *x, rk_tensor *weight, rk_tensor *bias) {
    if (!rk_together(ctx, x, weight, "linear") ||
        !rk_require(ctx, x->shape.axes > 0 && rk_extent(x, -1) == rk_extent(weight, 1),
                    RK_BAD_SHAPE, "needs %s on the last axis, but the input is %s",
                    rk_count_label(rk_extent(weight, 1), "feature").text, rk_tensor_label(x).text))
        return NULL;
    return rk_project(ctx, x, weight, bias);
}

static rk_tensor *bias_of(rk_context *ctx, const rk_module *self) {
    return rk_find_slot(self, "bias") ? rk_tensor_of(ctx, self, "bias") : NULL;
}

static rk_module *with_weights(rk_context *ctx, rk_module *module, rk_shape shape, bool bias) {
    if (!rk_require(ctx, rk_shape_is_valid(shape), RK_BAD_SHAPE, "%s: no weight can be %s",
                    module->kind, rk_shape_label(shape).text))
        return NULL;
    double spread = 1 / sqrt(fmax(1, (double)rk_shape_product(shape, 1, shape.axes)));
    rk_add_parameter(ctx, module, "weight", shape, 0, spread);
    if (bias)
        rk_add_parameter(ctx, module, "bias", RK_SHAPE(shape.extent[0]), 0, spread);
    return module;
}

static rk_tensor *linear_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return rk_apply_linear(ctx, x, rk_tensor_of(ctx, self, "weight"), bias_of(ctx, self));
}

rk_module *rk_linear(rk_context *ctx, int64_t in, int64_t out, bool bias) {
    return with_weights(ctx, rk_module_new(ctx, "linear", linear_forward, NULL), RK_SHAPE(out, in),
                        bias);
}

static rk_tensor *conv2d_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *weight = rk_tensor_of(ctx, self, "weight"); // [out, in, height, width]
    if (!rk_require(ctx, x->shape.axes == 4 && rk_extent(x, 1) == rk_extent(weight, 1),
                    RK_BAD_SHAPE,
                    "needs images [batch, channels, height, width] with %s, but the input is %s",
                    rk_count_label(rk_extent(weight, 1), "channel").text, rk_tensor_label(x).text))
        return NULL;
    return rk_convolve(ctx, x, weight, bias_of(ctx, self), *(const rk_window *)self->state);
}

rk_module *rk_conv2d(rk_context *ctx, int64_t in, int64_t out, rk_window window, bool bias) {
    return with_weights(ctx, rk_module_new(ctx, "conv2d", conv2d_forward, RK_COPY_OF(ctx, window)),
                        RK_SHAPE(out, in, window.kernel[0], window.kernel[1]), bias);
}

static rk_tensor *embedding_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return rk_take_rows(ctx, rk_tensor_of(ctx, self, "weight"), x);
}

rk_module *rk_embedding(rk_context *ctx, int64_t count, int64_t dim) {
    rk_module *module = rk_module_new(ctx, "embedding", embedding_forward, NULL);
    rk_add_parameter(ctx, module, "weight", RK_SHAPE(count, dim), 0, 1);
    return module;
}

bool rk_is_linear(const rk_module *module) {
    return module->forward == linear_forward;
}

bool rk_is_embedding(const rk_module *module) {
    return module->forward == embedding_forward;
}
