// The forwards of divided layers. Most call the layer's own, on the rank's part of its weights.
#include "runtime/nn/layers.h"
#include "runtime/parallel/tensor/plan.h"
#include "runtime/parallel/tensor/vocabulary.h"

static int axis_of(rk_layout layout) {
    return layout == RK_BY_POSITIONS ? 1 : -1;
}

static rk_tensor *rearrange(rk_context *ctx, rk_group *group, rk_tensor *x, rk_layout from,
                            rk_layout to) {
    if (from != to && from != RK_WHOLE)
        x = rk_rejoin(ctx, group, x, axis_of(from));
    if (from != to && to != RK_WHOLE)
        x = rk_split(ctx, group, x, axis_of(to));
    return x;
}

// The whole input, for work of which each rank does a part, and so has a part of the gradient.
static rk_tensor *share_input(rk_context *ctx, const rk_divided_layer *layer, rk_tensor *x) {
    rk_group *group = layer->parallel->group;
    return layer->layouts[0] == RK_WHOLE ? rk_fan_out(ctx, group, x)
                                         : rk_gathered(ctx, group, x, axis_of(layer->layouts[0]));
}

rk_tensor *rk_sum_into_layout(rk_context *ctx, rk_group *group, rk_tensor *partial,
                              rk_layout layout) {
    return layout == RK_WHOLE ? rk_fan_in(ctx, group, partial)
                              : rk_sum_scattered(ctx, group, partial, axis_of(layout));
}

static rk_tensor *replicated_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    rk_group *group = layer->parallel->group;
    x = rearrange(ctx, group, x, layer->layouts[0], RK_WHOLE);
    rk_tensor *y = x ? layer->forward(ctx, self, x) : NULL;
    return y ? rearrange(ctx, group, y, RK_WHOLE, layer->layouts[1]) : NULL;
}

static rk_tensor *normalizing_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    x = rearrange(ctx, layer->parallel->group, x, layer->layouts[0], layer->layouts[1]);
    return x ? layer->forward(ctx, self, x) : NULL;
}

rk_layout rk_input_layout(const rk_module *layer) {
    const rk_divided_layer *divided = layer->division;
    return divided && divided->division == RK_NORMALIZING ? divided->layouts[1] : RK_WHOLE;
}

// Dropout of ones is the mask, which each rank draws whole, so that no layout changes it.
static rk_tensor *masking_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    rk_layout layout = layer->layouts[0];
    if (layout == RK_WHOLE || !self->training)
        return layer->forward(ctx, self, x);
    rk_group *group = layer->parallel->group;
    rk_shape whole = x->shape;
    whole.extent[layout == RK_BY_POSITIONS ? 1 : whole.axes - 1] *= group->size;
    rk_tensor *wide = rk_upcast(ctx, x); // so that the mask's gain is not rounded
    if (!wide)
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *ones = rk_full(ctx, x->device, wide->dtype, whole, 1);
    rk_tensor *mask = ones ? layer->forward(ctx, self, ones) : NULL;
    mask = rk_scope_return(ctx, scope, rearrange(ctx, group, mask, RK_WHOLE, layout));
    return rk_cast(ctx, rk_mul(ctx, wide, mask), x->dtype);
}

static rk_tensor *paired_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    x = share_input(ctx, layer, x);
    return x ? layer->forward(ctx, self, x) : NULL;
}

static rk_tensor *columns_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    return rearrange(ctx, layer->parallel->group, paired_forward(ctx, self, x), RK_BY_FEATURES,
                     layer->layouts[1]);
}

// From features that are already cut, as those of a paired layer's last child are.
static rk_tensor *multiply_and_sum(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    const rk_tensor_parallel *parallel = layer->parallel;
    rk_tensor *product = rk_apply_linear(ctx, x, rk_tensor_of(ctx, self, "weight"), NULL);
    rk_tensor *bias = rk_find_slot(self, "bias") ? rk_tensor_of(ctx, self, "bias") : NULL;
    return parallel->steps.finish_row(ctx, parallel->group, product, bias, layer->layouts[1]);
}

static rk_tensor *rows_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    x = rearrange(ctx, layer->parallel->group, x, layer->layouts[0], RK_BY_FEATURES);
    return multiply_and_sum(ctx, self, x);
}

static rk_tensor *vocabulary_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_divided_layer *layer = self->division;
    rk_group *group = layer->parallel->group;
    rk_tensor *rows = rk_take_own_rows(ctx, group, rk_tensor_of(ctx, self, "weight"), x);
    return rk_sum_into_layout(ctx, group, rows, layer->layouts[1]);
}

static void divide(rk_module *module, rk_divided_layer *layer, rk_forward forward) {
    module->forward = forward;
    module->division = layer;
    module->communicates = true;
}

void rk_take_over(rk_divided_layer *layer) {
    static const rk_forward forwards[] = {
        [RK_REPLICATED] = replicated_forward,
        [RK_MASKING] = masking_forward,
        [RK_NORMALIZING] = normalizing_forward,
        [RK_COLUMNS] = columns_forward,
        [RK_ROWS] = rows_forward,
        [RK_PAIRED] = paired_forward,
        [RK_VOCABULARY] = vocabulary_forward,
    };
    rk_module *module = layer->module;
    layer->forward = module->forward;
    if (forwards[layer->division])
        divide(module, layer, forwards[layer->division]);
    if (layer->division == RK_PAIRED)
        divide(module->children.items[module->children.count - 1], layer, multiply_and_sum);
}
