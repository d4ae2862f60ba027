// Walking a tree of modules.
#include <string.h>

#include "runtime/nn/module.h"

static void append_name(rk_label *path, const char *name) {
    size_t used = strlen(path->text);
    if (used > 0 && used + 1 < sizeof path->text)
        path->text[used++] = '.';
    rk_text_copy(path->text + used, sizeof path->text - used, name);
}

rk_label rk_module_path(const rk_module *module) {
    if (!module->parent)
        return (rk_label){""};
    rk_label path = rk_module_path(module->parent);
    append_name(&path, module->name);
    return path;
}

rk_label rk_slot_path(const rk_slot *slot) {
    rk_label path = rk_module_path(slot->module);
    append_name(&path, slot->name);
    return path;
}

void rk_set_training(rk_module *module, bool training) {
    if (!module)
        return;
    module->training = training;
    RK_EACH(child, module->children)
        rk_set_training(*child, training);
}

bool rk_communicates(const rk_module *root) {
    bool any = root->communicates;
    RK_EACH(child, root->children)
        any = any || rk_communicates(*child);
    return any;
}

bool rk_contains(const rk_module *root, const rk_module *module) {
    while (module && module != root)
        module = module->parent;
    return module != NULL;
}

static void collect(rk_context *ctx, rk_module *module, rk_module_list *list) {
    if (RK_APPEND_ON_HEAP(ctx, list, module))
        RK_EACH(child, module->children)
            collect(ctx, *child, list);
}

rk_module_list rk_modules(rk_context *ctx, rk_module *root) {
    rk_module_list list = {0};
    if (rk_require(ctx, root, RK_INVALID, "there is no module"))
        collect(ctx, root, &list);
    rk_own(ctx, list.items, rk_heap_give);
    return rk_failed(ctx) ? (rk_module_list){0} : list;
}

rk_slot_list rk_slots(rk_context *ctx, rk_module *root) {
    rk_module_list modules = rk_modules(ctx, root);
    int count = 0;
    RK_EACH(module, modules)
        count += (*module)->slots.count;
    rk_slot_list list = {.items = RK_NEW(ctx, rk_slot *, count)};
    if (list.items)
        RK_EACH(module, modules)
            RK_EACH(slot, (*module)->slots)
                list.items[list.count++] = *slot;
    return list;
}

static bool is_listed(rk_slot_list list, const rk_slot *wanted) {
    RK_EACH(slot, list)
        if (*slot == wanted)
            return true;
    return false;
}

rk_slot_list rk_held_slots(rk_context *ctx, rk_module *root, rk_role role) {
    rk_slot_list all = rk_slots(ctx, root);
    rk_slot_list held = {.items = all.items};
    RK_EACH(slot, all) {
        rk_slot *source = rk_slot_source(*slot);
        bool listed_elsewhere =
            source != *slot && (rk_contains(root, source->module) || is_listed(held, source));
        if ((*slot)->role == role && (*slot)->tensor && !listed_elsewhere)
            held.items[held.count++] = source;
    }
    return held;
}

rk_slot_list rk_trainable_slots(rk_context *ctx, rk_module *root) {
    rk_slot_list held = rk_held_slots(ctx, root, RK_PARAMETER);
    rk_slot_list trainable = {.items = held.items};
    RK_EACH(slot, held)
        if ((*slot)->tensor->requires_grad)
            trainable.items[trainable.count++] = *slot;
    return trainable;
}
