#include "harness/case/autocast.h"

static rk_tensor *call_on_casts(rk_context *ctx, rk_module *module, rk_tensor *x, void *user) {
    if (ctx->forward_depth > 1)
        return module->forward(ctx, module, x);
    const rk_dtype dtype = *(const rk_dtype *)user;
    rk_slot_list slots = rk_slots(ctx, module);
    rk_tensor **originals = RK_NEW(ctx, rk_tensor *, slots.count);
    if (!originals)
        return NULL;
    for (int i = 0; i < slots.count; i++) {
        rk_slot *slot = slots.items[i];
        if (slot->role == RK_PARAMETER && slot->tensor && slot->tensor->dtype == RK_F32)
            originals[i] = rk_keep(ctx, slot->tensor);
        if (originals[i])
            rk_hold(&slot->tensor, rk_cast(ctx, originals[i], dtype));
    }
    x = x->dtype == RK_F32 ? rk_cast(ctx, x, dtype) : x;
    rk_tensor *y = rk_failed(ctx) ? NULL : module->forward(ctx, module, x);
    for (int i = 0; i < slots.count; i++)
        if (originals[i])
            rk_hold(&slots.items[i]->tensor, originals[i]);
    return rk_upcast(ctx, y);
}

rk_status rk_autocast(rk_context *ctx, rk_module *root, rk_dtype dtype) {
    rk_around around = {call_on_casts, RK_COPY_OF(ctx, dtype)};
    rk_module_list modules = rk_modules(ctx, root);
    RK_EACH(module, modules)
        (*module)->around = around;
    return rk_status_of(ctx);
}
