#include "runtime/nn/layers.h"

static rk_tensor *layernorm_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *weight = rk_tensor_of(ctx, self, "weight");
    if (!rk_require(ctx, x->shape.axes > 0 && rk_extent(x, -1) == rk_count(weight), RK_BAD_SHAPE,
                    "needs %s on the last axis, but the input is %s",
                    rk_count_label(rk_count(weight), "feature").text, rk_tensor_label(x).text))
        return NULL;
    rk_shape per_row = x->shape;
    per_row.extent[per_row.axes - 1] = 1;
    rk_tensor *normal = rk_standardize(ctx, rk_upcast(ctx, x), per_row,
                                       *(const double *)self->state, &(rk_moments){0});
    weight = rk_upcast(ctx, weight);
    rk_tensor *bias = rk_upcast(ctx, rk_tensor_of(ctx, self, "bias"));
    return rk_cast(ctx, rk_mul_add(ctx, normal, weight, bias), x->dtype);
}

rk_module *rk_layernorm(rk_context *ctx, int64_t dim, double epsilon) {
    rk_module *module =
        rk_module_new(ctx, "layernorm", layernorm_forward, RK_COPY_OF(ctx, epsilon));
    rk_add_parameter(ctx, module, "weight", RK_SHAPE(dim), 1, 0);
    rk_add_parameter(ctx, module, "bias", RK_SHAPE(dim), 0, 0);
    return module;
}

bool rk_is_layernorm(const rk_module *module) {
    return module->forward == layernorm_forward;
}
