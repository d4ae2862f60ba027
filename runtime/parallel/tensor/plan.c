// Deciding how each layer is divided, and cutting its slots. Nothing here depends on the input.
#include "runtime/parallel/tensor/plan.h"

#include <stdlib.h>

#include "runtime/nn/layers.h"
#include "runtime/parallel/expert/expert.h"

static void list_layers(rk_context *ctx, rk_tensor_parallel *parallel, const rk_module *sequence) {
    int *pushes = RK_NEW(ctx, int, sequence->children.count);
    int depth = 0;
    for (int i = 0; i < sequence->children.count && !rk_failed(ctx); i++) {
        rk_divided_layer layer = {parallel, sequence->children.items[i], .pushed_at = -1};
        rk_skip_role role = rk_skip_role_of(layer.module);
        if (role == RK_PUSH_SKIP)
            pushes[depth++] = parallel->layers.count;
        else if (role != RK_NO_SKIP)
            layer.pushed_at = pushes[--depth];
        if (rk_is_sequential(layer.module))
            list_layers(ctx, parallel, layer.module);
        else
            (void)RK_APPEND(ctx, &parallel->layers, layer);
    }
}

// Whether any slot of the module's tree, other than `except`, is tied or already has its tensor.
static bool is_bound(const rk_tensor_parallel *parallel, const rk_module *module,
                     const rk_slot *except) {
    RK_EACH(slot, module->slots)
        if (*slot != except && ((*slot)->tensor || (*slot)->tied_to ||
                                rk_slot_position(parallel->tie_sources, *slot) >= 0))
            return true;
    RK_EACH(child, module->children)
        if (is_bound(parallel, *child, except))
            return true;
    return false;
}

static bool divides(const rk_tensor_parallel *parallel, const rk_slot *slot, int axis) {
    return rk_shape_count(slot->shape) > 0 && slot->shape.extent[axis] % parallel->group->size == 0;
}

// Whether only sequences lie between the model and the module.
static bool is_listed(const rk_module *model, const rk_module *module) {
    while (module != model && rk_is_sequential(module->parent))
        module = module->parent;
    return module == model;
}

// Whether the slot is the weight of a listed layer that could be cut along the weight's axis 0.
static bool is_table(const rk_tensor_parallel *parallel, const rk_module *model,
                     const rk_slot *slot) {
    const rk_module *module = slot->module;
    return is_listed(model, module) && (rk_is_linear(module) || rk_is_embedding(module)) &&
           slot == rk_find_slot(module, "weight") && !slot->tensor && divides(parallel, slot, 0) &&
           !is_bound(parallel, module, slot);
}

static void index_ties(rk_context *ctx, rk_tensor_parallel *parallel, const rk_module *model) {
    rk_slot_list slots = parallel->slots;
    rk_slot_list sources = {.items = RK_NEW(ctx, rk_slot *, slots.count)};
    if (rk_failed(ctx))
        return;
    RK_EACH(slot, slots)
        if ((*slot)->tied_to)
            sources.items[sources.count++] = rk_slot_source(*slot);
    parallel->tie_sources = rk_index_slots(ctx, sources);

    sources.count = 0;
    RK_EACH(slot, slots)
        if (!is_table(parallel, model, *slot))
            sources.items[sources.count++] = rk_slot_source(*slot);
    parallel->not_tables = rk_index_slots(ctx, sources);
}

// A tied weight is cut only if all its users would cut it alike.
static bool can_cut_table(const rk_tensor_parallel *parallel, rk_slot *weight) {
    return rk_slot_position(parallel->not_tables, rk_slot_source(weight)) < 0;
}

static bool can_cut_rows(const rk_tensor_parallel *parallel, const rk_module *module) {
    return rk_is_linear(module) && divides(parallel, rk_find_slot(module, "weight"), 1) &&
           !is_bound(parallel, module, NULL);
}

static bool can_cut_pair(const rk_tensor_parallel *parallel, const rk_module *module) {
    int heads = rk_attention_heads(module);
    bool splits = heads > 0 ? heads % parallel->group->size == 0
                            : rk_is_gated_mlp(module) && rk_is_linear(module->children.items[0]);
    return splits && can_cut_rows(parallel, module->children.items[module->children.count - 1]) &&
           !is_bound(parallel, module, NULL);
}

static bool keeps_positions(const rk_module *module) {
    return rk_is_linear(module) || rk_is_embedding(module) || rk_is_layernorm(module) ||
           rk_is_gated_mlp(module) || rk_is_axial_position(module) ||
           rk_attention_heads(module) > 0 || rk_mixture_options_of(module);
}

// How the layer is divided if it has no partner.
static rk_division division_of(const rk_tensor_parallel *parallel, const rk_module *module) {
    if (rk_skip_role_of(module) != RK_NO_SKIP)
        return RK_SKIPPING;
    if (rk_is_activation(module))
        return RK_ELEMENTWISE;
    if (rk_is_dropout(module))
        return RK_MASKING;
    if ((rk_is_layernorm(module) || rk_has_cut_experts(module)) &&
        !is_bound(parallel, module, NULL))
        return RK_NORMALIZING;
    if ((rk_is_linear(module) || rk_is_embedding(module)) &&
        can_cut_table(parallel, rk_find_slot(module, "weight")))
        return rk_is_linear(module) ? RK_COLUMNS : RK_VOCABULARY;
    if (can_cut_rows(parallel, module))
        return RK_ROWS;
    if (can_cut_pair(parallel, module))
        return RK_PAIRED;
    return keeps_positions(module) ? RK_REPLICATED : RK_OPAQUE;
}

rk_divided_layer *rk_partner_of(const rk_tensor_parallel *parallel, int index) {
    for (int i = index + 1; i < parallel->layers.count; i++) {
        rk_divided_layer *layer = &parallel->layers.items[i];
        if (layer->division != RK_ELEMENTWISE && layer->division != RK_MASKING)
            return layer;
    }
    return NULL;
}

static void cut_slot(const rk_group *group, rk_slot *slot, int axis, int blocks) {
    slot->cut = (rk_tensor_cut){axis, blocks, group->size, group->index};
    slot->shape.extent[axis] /= group->size;
}

// A weight [outputs, ...] and its bias [outputs].
static void cut_outputs(const rk_group *group, const rk_module *module, const char *prefix,
                        int blocks) {
    rk_slot *bias = rk_find_slot(module, rk_label_of("%sbias", prefix).text);
    cut_slot(group, rk_find_slot(module, rk_label_of("%sweight", prefix).text), 0, blocks);
    if (bias)
        cut_slot(group, bias, 0, blocks);
}

static void cut_layer(const rk_group *group, const rk_divided_layer *layer) {
    const rk_module *module = layer->module;
    if (layer->division == RK_COLUMNS || layer->division == RK_VOCABULARY)
        cut_outputs(group, module, "", 1);
    if (layer->division == RK_PAIRED) {
        if (rk_is_gated_mlp(module))
            cut_outputs(group, module->children.items[0], "", 2);
        else
            cut_outputs(group, module, "in_proj_", 3);
        module = module->children.items[module->children.count - 1];
    }
    if (layer->division == RK_ROWS || layer->division == RK_PAIRED)
        cut_slot(group, rk_find_slot(module, "weight"), 1, 1);
}

static void release_plan(void *object) {
    free(((rk_tensor_parallel *)object)->layers.items);
}

rk_tensor_parallel *rk_tensor_parallel_new(rk_context *ctx, rk_module *model, rk_group *group,
                                           bool by_positions, const rk_tensor_steps *steps) {
    bool is_divided = group->size > 1 && model && rk_is_sequential(model);
    rk_slot_list slots = is_divided ? rk_slots(ctx, model) : (rk_slot_list){0};
    rk_tensor_parallel *parallel = RK_NEW_OBJECT(ctx, rk_tensor_parallel, release_plan);
    if (!parallel)
        return NULL;
    *parallel = (rk_tensor_parallel){group, by_positions, *steps, .slots = slots};
    if (is_divided) {
        list_layers(ctx, parallel, model);
        index_ties(ctx, parallel, model);
    }
    parallel->layouts = RK_NEW(ctx, rk_layout, parallel->layers.count + 1);
    if (rk_failed(ctx))
        return NULL;
    RK_EACH(layer, parallel->layers)
        layer->division = division_of(parallel, layer->module);
    for (int i = 0; i < parallel->layers.count; i++) {
        rk_divided_layer *layer = &parallel->layers.items[i];
        rk_divided_layer *partner = rk_partner_of(parallel, i);
        if (layer->division == RK_COLUMNS && partner && can_cut_rows(parallel, partner->module))
            partner->division = RK_ROWS;
        layer->adds_axis = rk_is_embedding(layer->module);
        layer->layouts = &parallel->layouts[i];
        cut_layer(group, layer);
        rk_take_over(layer);
    }
    rk_choose_layouts(parallel, RK_SCALAR, false);
    return parallel;
}
