#include "runtime/nn/state.h"

rk_tensor *rk_load_tensor(rk_context *ctx, const rk_stored_tensor *stored) {
    rk_dtype dtype = rk_dtype_is_floating(stored->dtype) ? RK_F32 : RK_I64;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *x = rk_tensor_from(ctx, ctx->host, stored->dtype, stored->shape, stored->values);
    return rk_scope_return(ctx, scope,
                           stored->dtype == dtype ? x : rk_expand(ctx, x, dtype, stored->shape));
}

static bool is_stored_under_any_name(rk_slot_list slots, rk_slot *wanted,
                                     const rk_safetensors *file) {
    RK_EACH(slot, slots)
        if (rk_slot_source(*slot) == rk_slot_source(wanted) &&
            rk_safetensors_find(file, rk_slot_path(*slot).text))
            return true;
    return false;
}

static void load_slot(rk_context *ctx, rk_slot *slot, const rk_stored_tensor *stored) {
    rk_tensor *tensor = rk_slot_source(slot)->tensor;
    rk_shape whole = rk_slot_whole_shape(slot);
    if (!rk_require(ctx, rk_shape_equal(stored->shape, whole), RK_BAD_SHAPE,
                    "the stored tensor '%s' is %s, but the model's is %s", stored->name,
                    rk_shape_label(stored->shape).text, rk_shape_label(whole).text) ||
        !tensor)
        return;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *loaded = rk_slot_part(
        ctx, slot, rk_tensor_from(ctx, ctx->host, stored->dtype, whole, stored->values));
    rk_copy_into(ctx, tensor,
                 stored->dtype == tensor->dtype
                     ? loaded
                     : rk_expand(ctx, loaded, tensor->dtype, slot->shape));
    rk_scope_close(ctx, scope);
}

rk_status rk_load_state(rk_context *ctx, rk_module *model, const rk_safetensors *file) {
    rk_scope scope = rk_scope_open(ctx);
    rk_slot_list slots = rk_slots(ctx, model);
    RK_EACH(slot, slots) {
        rk_label name = rk_slot_path(*slot);
        const rk_stored_tensor *stored = rk_safetensors_find(file, name.text);
        if (stored)
            load_slot(ctx, *slot, stored);
        else if ((*slot)->role != RK_TALLY && !is_stored_under_any_name(slots, *slot, file))
            rk_fail(ctx, RK_INVALID, "there is no stored tensor '%s', which the model needs",
                    name.text);
    }
    return rk_scope_close(ctx, scope);
}

rk_status rk_observe_state(rk_context *ctx, rk_module *model, rk_role role) {
    rk_scope scope = rk_scope_open(ctx);
    rk_slot_list slots = rk_slots(ctx, model);
    RK_EACH(slot, slots)
        if ((*slot)->tensor && (*slot)->role == role)
            rk_observe(ctx, rk_slot_path(*slot).text, (*slot)->tensor);
    return rk_scope_close(ctx, scope);
}
