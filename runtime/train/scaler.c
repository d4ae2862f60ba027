#include "runtime/train/scaler.h"

#include <math.h>

#include "runtime/nn/optimizer.h"

static bool on_any_member(rk_context *ctx, rk_group *group, rk_tensor *flag) {
    rk_all_reduce(ctx, group, flag, RK_MAX);
    return rk_item(ctx, flag) != 0;
}

const rk_scaler_steps rk_default_scaler_steps = {.agree = on_any_member};

void rk_adjust_scale(rk_scaler *scaler, rk_scaling scaling, bool overflowed) {
    if (overflowed)
        *scaler = (rk_scaler){.scale = scaler->scale / 2};
    else if (++scaler->good_steps >= scaling.growth_interval)
        *scaler = (rk_scaler){.scale = scaler->scale * 2};
}

bool rk_unscale(rk_context *ctx, rk_scaler *scaler, rk_slot_list parameters, rk_group *group,
                rk_scaling scaling, const rk_scaler_steps *steps) {
    rk_scope scope = rk_scope_open(ctx);
    RK_EACH(slot, parameters)
        if ((*slot)->tensor->grad)
            rk_scale_in_place(ctx, (*slot)->tensor->grad, 1 / scaler->scale);
    bool here = !isfinite(rk_item(ctx, rk_gradient_squares(ctx, parameters)));
    bool overflowed = steps->agree(ctx, group, rk_full(ctx, ctx->device, RK_I32, RK_SCALAR, here));
    rk_adjust_scale(scaler, scaling, overflowed);
    if (overflowed)
        rk_clear_gradients(parameters);
    return rk_scope_close(ctx, scope) == RK_OK && !overflowed;
}
