// Describing a module, and calling it.
#include "runtime/nn/module.h"

#include <string.h>

#include "runtime/nn/recompute.h"

void rk_module_clear(rk_module *module) {
    RK_EACH(slot, module->slots) {
        rk_release((*slot)->tensor);
        rk_heap_give(*slot);
    }
    rk_heap_give(module->slots.items);
    rk_heap_give(module->children.items);
}

static void release_module(void *module) {
    rk_module_clear(module);
}

rk_module *rk_module_new(rk_context *ctx, const char *kind, rk_forward forward, void *state) {
    rk_module *module = RK_NEW_OBJECT(ctx, rk_module, release_module);
    if (module)
        *module = (rk_module){.kind = kind, .forward = forward, .state = state, .training = true};
    return module;
}

// A module's children form a digital search tree, whose root is the first of them: the bits of a
// name's hash choose the branches. Returns the child of this name, or else the one whose `*branch`
// is free for it. There must be a child.
static rk_module *search_children(const rk_module *module, const char *name, int *branch) {
    uint64_t hash = rk_rng_for(0, name).key;
    for (int position = 0;; hash >>= 1) {
        rk_module *child = module->children.items[position];
        *branch = (int)(hash & 1);
        int next = child->branches[*branch];
        if (strcmp(child->name, name) == 0 || next <= position || next >= module->children.count)
            return child;
        position = next;
    }
}

static rk_module *find_indexed_child(const rk_module *module, const char *name) {
    rk_module *child = module->children.count > 0 ? search_children(module, name, &(int){0}) : NULL;
    return child && strcmp(child->name, name) == 0 ? child : NULL;
}

// The tree may miss a child once a case has edited `children` itself, as to swap a layer.
static rk_module *find_child(const rk_module *module, const char *name) {
    rk_module *found = find_indexed_child(module, name);
    for (int i = 0; !found && i < module->children.count; i++)
        if (strcmp(module->children.items[i]->name, name) == 0)
            found = module->children.items[i];
    return found;
}

rk_slot *rk_find_slot(const rk_module *module, const char *name) {
    if (module)
        RK_EACH(slot, module->slots)
            if (strcmp((*slot)->name, name) == 0)
                return *slot;
    return NULL;
}

static bool can_take_name(rk_context *ctx, const rk_module *module, const char *name) {
    return rk_require(ctx, module, RK_INVALID, "there is no module to add '%s' to", name) &&
           rk_require(ctx, strlen(name) < RK_NAME_SIZE, RK_INVALID,
                      "the name '%s' is longer than %d letters", name, RK_NAME_SIZE - 1) &&
           rk_require(ctx, !find_indexed_child(module, name) && !rk_find_slot(module, name),
                      RK_INVALID, "%s already has something named '%s'", module->kind, name);
}

rk_module *rk_add_child(rk_context *ctx, rk_module *parent, const char *name, rk_module *child) {
    if (!can_take_name(ctx, parent, name) ||
        !rk_require(ctx, child && !child->parent, RK_INVALID,
                    "the child '%s' must be a module that has no parent yet", name) ||
        !rk_require(ctx, !rk_contains(child, parent), RK_INVALID,
                    "the child '%s' cannot hold its own parent", name) ||
        !RK_APPEND_ON_HEAP(ctx, &parent->children, child))
        return NULL;
    rk_text_copy(child->name, sizeof child->name, name);
    child->parent = parent;
    child->branches[0] = child->branches[1] = 0; // a copy of a module has the original's
    int branch;
    rk_module *above = search_children(parent, name, &branch);
    if (above != child)
        above->branches[branch] = parent->children.count - 1;
    return child;
}

rk_slot *rk_add_slot(rk_context *ctx, rk_module *module, const char *name, rk_slot slot) {
    rk_slot *added = can_take_name(ctx, module, name)
                         ? rk_allocated(ctx, rk_heap_take(ctx->heap, sizeof slot))
                         : NULL;
    if (!added || !RK_APPEND_ON_HEAP(ctx, &module->slots, added)) {
        rk_heap_give(added);
        return NULL;
    }
    *added = slot;
    added->module = module;
    rk_text_copy(added->name, sizeof added->name, name);
    rk_retain(added->tensor);
    return added;
}

rk_slot *rk_add_parameter(rk_context *ctx, rk_module *module, const char *name, rk_shape shape,
                          double center, double spread) {
    return rk_add_slot(ctx, module, name,
                       (rk_slot){.role = RK_PARAMETER,
                                 .dtype = RK_F32,
                                 .shape = shape,
                                 .center = center,
                                 .spread = spread});
}

static rk_label slot_label(const rk_slot *slot) {
    return rk_label_of("%s%s", rk_dtype_name(slot->dtype), rk_shape_label(slot->shape).text);
}

rk_status rk_tie(rk_context *ctx, rk_slot *slot, rk_slot *source) {
    if (!rk_require(ctx, slot && source, RK_INVALID, "tie: there is no such tensor"))
        return rk_status_of(ctx);
    source = rk_slot_source(source);
    if (rk_require(ctx, slot != source && !slot->tensor, RK_INVALID,
                   "tie: %s must be another tensor, and not yet materialized",
                   rk_slot_path(slot).text) &&
        rk_require(ctx, rk_shape_equal(slot->shape, source->shape) && slot->dtype == source->dtype,
                   RK_BAD_SHAPE, "tie: %s is %s, but %s is %s", rk_slot_path(slot).text,
                   slot_label(slot).text, rk_slot_path(source).text, slot_label(source).text))
        slot->tied_to = source;
    return rk_status_of(ctx);
}

rk_slot *rk_slot_source(rk_slot *slot) {
    while (slot->tied_to)
        slot = slot->tied_to;
    return slot;
}

rk_shape rk_slot_whole_shape(const rk_slot *slot) {
    return rk_whole_shape(slot->expert_cut, rk_whole_shape(slot->cut, slot->shape));
}

rk_tensor *rk_slot_part(rk_context *ctx, const rk_slot *slot, rk_tensor *whole) {
    return rk_cut_part(ctx, slot->cut, rk_cut_part(ctx, slot->expert_cut, whole));
}

rk_status rk_freeze(rk_context *ctx, rk_module *module) {
    rk_scope scope = rk_scope_open(ctx);
    rk_slot_list slots = rk_slots(ctx, module);
    RK_EACH(slot, slots) {
        rk_slot *source = rk_slot_source(*slot);
        source->frozen = true;
        if (source->tensor) {
            source->tensor->requires_grad = false;
            rk_hold(&source->tensor->grad, NULL);
        }
    }
    return rk_scope_close(ctx, scope);
}

static rk_tensor *initial_values(rk_context *ctx, const rk_slot *slot, uint64_t seed) {
    if (slot->spread == 0)
        return rk_full(ctx, ctx->device, slot->dtype, slot->shape, slot->center);
    rk_rng rng = rk_rng_for(seed, rk_slot_path(slot).text);
    rk_scope scope = rk_scope_open(ctx);
    bool is_cut = rk_is_cut(slot->cut) || rk_is_cut(slot->expert_cut);
    rk_tensor *whole =
        rk_uniform(ctx, is_cut ? ctx->host : ctx->device, slot->dtype, rk_slot_whole_shape(slot),
                   &rng, slot->center - slot->spread, slot->center + slot->spread);
    return rk_scope_return(ctx, scope, rk_to(ctx, rk_slot_part(ctx, slot, whole), ctx->device));
}

static void create_tensor(rk_context *ctx, rk_slot *slot, uint64_t seed) {
    rk_hold(&slot->tensor, initial_values(ctx, slot, seed));
    if (slot->tensor)
        slot->tensor->requires_grad = slot->role == RK_PARAMETER && !slot->frozen;
}

rk_status rk_materialize(rk_context *ctx, rk_module *module, uint64_t seed) {
    rk_scope scope = rk_scope_open(ctx);
    rk_module_list modules = rk_modules(ctx, module);
    RK_EACH(each, modules) {
        (*each)->key = rk_rng_for(seed, rk_module_path(*each).text).key;
        RK_EACH(slot, (*each)->slots) {
            rk_slot *source = rk_slot_source(*slot);
            if (!source->tensor)
                create_tensor(ctx, source, seed);
            rk_hold(&(*slot)->tensor, source->tensor);
        }
    }
    return rk_scope_close(ctx, scope);
}

static rk_label describe(const rk_module *module) {
    return module->name[0] ? rk_label_of("%s '%s'", module->kind, module->name)
                           : rk_label_of("%s", module->kind);
}

rk_tensor *rk_run_forward(rk_context *ctx, rk_module *module, rk_tensor *x) {
    return (module->recompute ? rk_recomputed_forward : module->forward)(ctx, module, x);
}

rk_tensor *rk_call(rk_context *ctx, rk_module *module, rk_tensor *x) {
    if (!rk_require(ctx, module && module->forward, RK_INVALID,
                    "call: there is no forward to call") ||
        !rk_given(ctx, x, module->kind))
        return NULL;
    bool outermost = ctx->forward_depth++ == 0;
    if (outermost && ctx->recorder.record)
        rk_emit_text(ctx, RK_EVENT_ENTERED,
                     rk_label_of("%s on %s", describe(module).text, rk_tensor_label(x).text).text);

    rk_scope scope = rk_scope_open(ctx);
    const rk_around *around = &module->around;
    rk_tensor *y =
        around->call ? around->call(ctx, module, x, around->user) : rk_run_forward(ctx, module, x);
    y = rk_scope_return(ctx, scope, y);
    if (!y)
        rk_fail(ctx, RK_INVALID, "forward returned no tensor");
    if (!y && module->name[0])
        rk_error_prefix(&ctx->error, "in %s", describe(module).text);

    ctx->forward_depth--;
    if (outermost)
        rk_emit(ctx, (rk_event){.kind = RK_EVENT_LEFT,
                                .body = &ctx->error.status,
                                .body_size = sizeof(rk_status)});
    return y;
}

rk_module *rk_child(rk_context *ctx, const rk_module *module, const char *name) {
    rk_module *child = module ? find_child(module, name) : NULL;
    return rk_require(ctx, child, RK_INVALID, "there is no child named '%s'", name) ? child : NULL;
}

rk_tensor *rk_tensor_of(rk_context *ctx, const rk_module *module, const char *name) {
    const rk_slot *slot = rk_find_slot(module, name);
    if (!rk_require(ctx, slot, RK_INVALID, "there is no tensor named '%s'", name) ||
        !rk_require(ctx, slot->tensor, RK_INVALID, "%s has not been materialized on this rank",
                    rk_slot_path(slot).text))
        return NULL;
    return slot->tensor;
}

int rk_registered_parameters(const rk_module *module) {
    int count = 0;
    RK_EACH(slot, module->slots)
        count += (*slot)->role == RK_PARAMETER;
    return count;
}
