// Choosing the layout of each activation. A layer takes and gives any, by communicating; but
// element-wise layers and skips do not communicate, so all that they connect must be alike.
#include "runtime/parallel/tensor/plan.h"

// By positions wherever the activation is known to have the input's axis 1, and features after it.
static void divide_positions(const rk_tensor_parallel *parallel, rk_shape input) {
    bool divisible =
        parallel->by_positions && input.axes >= 2 && input.extent[1] % parallel->group->size == 0;
    int axes = input.axes;
    parallel->layouts[0] = RK_WHOLE;
    RK_EACH(layer, parallel->layers) {
        if (layer->division == RK_OPAQUE || rk_skip_role_of(layer->module) == RK_CONCAT_SKIP) {
            divisible = false;
            layer->layouts[0] = RK_WHOLE;
        }
        axes += layer->adds_axis;
        layer->layouts[1] = divisible && axes >= 3 ? RK_BY_POSITIONS : RK_WHOLE;
    }
    parallel->layouts[parallel->layers.count] = RK_WHOLE;
}

// Whether it had to change either.
static bool make_alike(rk_layout *a, rk_layout *b) {
    if (*a == *b)
        return false;
    *a = *b = RK_WHOLE;
    return true;
}

static bool reconcile_layer(const rk_tensor_parallel *parallel, const rk_divided_layer *layer) {
    bool changed = false;
    if (layer->division == RK_ELEMENTWISE || layer->division == RK_MASKING ||
        layer->division == RK_SKIPPING)
        changed |= make_alike(&layer->layouts[0], &layer->layouts[1]);
    if (layer->pushed_at >= 0)
        changed |= make_alike(&layer->layouts[0], &parallel->layouts[layer->pushed_at]);
    return changed;
}

// In both directions, so that one round carries a change along a whole chain of residual blocks.
static void reconcile(const rk_tensor_parallel *parallel) {
    for (bool changed = true; changed;) {
        changed = false;
        RK_EACH(layer, parallel->layers)
            changed |= reconcile_layer(parallel, layer);
        for (int i = parallel->layers.count - 1; i >= 0; i--)
            changed |= reconcile_layer(parallel, &parallel->layers.items[i]);
    }
}

static void divide_features(const rk_tensor_parallel *parallel, bool for_cross_entropy) {
    for (int i = 0; i < parallel->layers.count; i++) {
        if (parallel->layers.items[i].division != RK_COLUMNS)
            continue;
        const rk_divided_layer *partner = rk_partner_of(parallel, i);
        if (partner ? partner->division != RK_ROWS : !for_cross_entropy)
            continue;
        int last = partner ? (int)(partner - parallel->layers.items) : parallel->layers.count;
        for (int place = i + 1; place <= last; place++)
            parallel->layouts[place] = RK_BY_FEATURES;
    }
}

static void mark_partial_gradients(const rk_tensor_parallel *parallel) {
    RK_EACH(slot, parallel->slots)
        (*slot)->partial_gradient = false;
    RK_EACH(layer, parallel->layers) {
        bool adds_bias = layer->division == RK_ROWS || layer->division == RK_PAIRED;
        if ((adds_bias || layer->division == RK_NORMALIZING) &&
            layer->layouts[1] == RK_BY_POSITIONS)
            parallel->steps.mark_partial(layer->module);
    }
}

void rk_choose_layouts(rk_tensor_parallel *parallel, rk_shape input, bool for_cross_entropy) {
    divide_positions(parallel, input);
    reconcile(parallel);
    divide_features(parallel, for_cross_entropy);
    mark_partial_gradients(parallel);
}
