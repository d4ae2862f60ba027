#include "cases/conformance/event_layers.h"

#include <math.h>

static rk_tensor *branch_rarely(rk_context *ctx, rk_module *self, rk_tensor *x) {
    int period = *(const int *)self->state;
    int64_t rows = rk_extent(x, 0);
    float *takes = RK_NEW(ctx, float, rows);
    bool is_taken = false;
    for (int64_t row = 0; takes && self->training && row < rows; row++)
        if ((ctx->first_sample + row + 1) % period == 0) {
            takes[row] = 1;
            is_taken = true;
        }
    if (!is_taken)
        return x;
    rk_shape per_row = x->shape;
    for (int axis = 1; axis < per_row.axes; axis++)
        per_row.extent[axis] = 1;
    rk_tensor *mask =
        rk_cast(ctx, rk_tensor_from(ctx, x->device, RK_F32, per_row, takes), x->dtype);
    return rk_mul_add(ctx, rk_call(ctx, rk_child(ctx, self, "rare"), x), mask, x);
}

rk_module *rk_rare_branch(rk_context *ctx, int64_t dim, int period, bool has_idle_layer) {
    rk_module *layer = rk_module_new(ctx, "rare_branch", branch_rarely, RK_COPY_OF(ctx, period));
    rk_add_child(ctx, layer, "rare", rk_linear(ctx, dim, dim, true));
    if (has_idle_layer)
        rk_add_child(ctx, layer, "never", rk_linear(ctx, dim, dim, false));
    return layer;
}

static rk_tensor *overflow_in_one_step(rk_context *ctx, rk_tensor *gradient, void *user) {
    return ctx->step == RK_OVERFLOWING_STEP
               ? rk_full(ctx, gradient->device, gradient->dtype, gradient->shape, INFINITY)
               : gradient;
}

// The weight less itself is exactly zero, and still has a gradient.
static rk_tensor *overflow_once(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *weight = rk_tensor_of(ctx, self, "weight");
    rk_tensor *zero = rk_sub(ctx, weight, rk_detach(ctx, weight));
    return rk_mul_add(ctx, x, rk_filter_gradient(ctx, zero, overflow_in_one_step, NULL), x);
}

rk_module *rk_overflowing_layer(rk_context *ctx, int64_t dim) {
    rk_module *layer = rk_module_new(ctx, "overflowing", overflow_once, NULL);
    rk_add_parameter(ctx, layer, "weight", RK_SHAPE(dim), 1, 0);
    return layer;
}

bool rk_is_overflowing_layer(const rk_module *layer) {
    return layer->forward == overflow_once;
}

static rk_tensor *take_workspace(rk_context *ctx, rk_module *self, rk_tensor *x) {
    if (self->training && ctx->step < *(const int *)self->state)
        rk_empty(ctx, x->device, RK_F32,
                 RK_SHAPE(rk_extent(x, 0), RK_WORKSPACE_PER_ROW / sizeof(float)));
    return rk_failed(ctx) ? NULL : x;
}

rk_module *rk_workspace_layer(rk_context *ctx, int steps) {
    return rk_module_new(ctx, "workspace", take_workspace, RK_COPY_OF(ctx, steps));
}

static rk_tensor *check_key(rk_context *ctx, rk_module *self, rk_tensor *x) {
    bool is_own = self->generator->key == *(const uint64_t *)self->state;
    return rk_require(ctx, is_own, RK_INVALID, "it has another rank's generator") ? x : NULL;
}

rk_module *rk_keyed_layer(rk_context *ctx, uint64_t key) {
    rk_module *layer = rk_module_new(ctx, "keyed", check_key, RK_COPY_OF(ctx, key));
    rk_rng generator = {.key = key};
    if (layer)
        layer->generator = RK_COPY_OF(ctx, generator);
    return layer;
}
