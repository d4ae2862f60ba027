// Walking a tree of modules.
#include "runtime/nn/module.h"

// Both return the path's new length, and leave it without its NUL.
static size_t append_name(rk_label *path, size_t length, const char *name) {
    if (length > 0 && length + 1 < sizeof path->text)
        path->text[length++] = '.';
    while (*name && length + 1 < sizeof path->text)
        path->text[length++] = *name++;
    return length;
}

static size_t write_path(rk_label *path, const rk_module *module) {
    return module->parent ? append_name(path, write_path(path, module->parent), module->name) : 0;
}

rk_label rk_module_path(const rk_module *module) {
    rk_label path;
    path.text[write_path(&path, module)] = '\0';
    return path;
}

rk_label rk_slot_path(const rk_slot *slot) {
    rk_label path;
    path.text[append_name(&path, write_path(&path, slot->module), slot->name)] = '\0';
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

static int count_modules(const rk_module *root) {
    int count = 1;
    RK_EACH(child, root->children)
        count += count_modules(*child);
    return count;
}

static void list_modules(rk_module *root, rk_module_list *list) {
    list->items[list->count++] = root;
    RK_EACH(child, root->children)
        list_modules(*child, list);
}

rk_module_list rk_modules(rk_context *ctx, rk_module *root) {
    rk_module_list list = {0};
    if (rk_require(ctx, root, RK_INVALID, "there is no module"))
        list.items = RK_NEW(ctx, rk_module *, count_modules(root));
    if (list.items)
        list_modules(root, &list);
    return list;
}

static int count_slots(const rk_module *root) {
    int count = root->slots.count;
    RK_EACH(child, root->children)
        count += count_slots(*child);
    return count;
}

static void list_slots(const rk_module *root, rk_slot_list *list) {
    RK_EACH(slot, root->slots)
        list->items[list->count++] = *slot;
    RK_EACH(child, root->children)
        list_slots(*child, list);
}

rk_slot_list rk_slots(rk_context *ctx, rk_module *root) {
    rk_slot_list list = {0};
    if (rk_require(ctx, root, RK_INVALID, "there is no module"))
        list.items = RK_NEW(ctx, rk_slot *, count_slots(root));
    if (list.items)
        list_slots(root, &list);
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
