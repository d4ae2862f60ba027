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

// Gradients add up in float32 over microbatches and ranks. A sum beyond float16 counts as an
// overflow all the same, or cutting a batch would take a step that the whole batch skips.
static bool fits_float16(rk_context *ctx, rk_slot_list parameters) {
    const double rounds_to_infinity = 65520;
    double norm = sqrt(rk_item(ctx, rk_gradient_squares(ctx, parameters)));
    if (!isfinite(norm) || norm < rounds_to_infinity) // which spares most steps the search
        return isfinite(norm);
    rk_tensor *extreme = rk_empty(ctx, ctx->device, RK_F64, RK_SCALAR);
    RK_EACH(slot, parameters) {
        const rk_tensor *gradient = (*slot)->tensor->grad;
        if (!gradient || rk_count(gradient) == 0)
            continue;
        rk_reduce_into(ctx, extreme, RK_MAX, gradient);
        double largest = rk_item(ctx, extreme);
        rk_reduce_into(ctx, extreme, RK_MIN, gradient);
        if (fmax(largest, -rk_item(ctx, extreme)) >= rounds_to_infinity)
            return false;
    }
    return true;
}

bool rk_unscale(rk_context *ctx, rk_scaler *scaler, rk_slot_list parameters, rk_group *group,
                rk_scaling scaling, const rk_scaler_steps *steps) {
    rk_scope scope = rk_scope_open(ctx);
    bool here = !fits_float16(ctx, parameters);
    RK_EACH(slot, parameters)
        if ((*slot)->tensor->grad)
            rk_scale_in_place(ctx, (*slot)->tensor->grad, 1 / scaler->scale);
    bool overflowed = steps->agree(ctx, group, rk_full(ctx, ctx->device, RK_I32, RK_SCALAR, here));
    rk_adjust_scale(scaler, scaling, overflowed);
    if (overflowed)
        rk_clear_gradients(parameters);
    return rk_scope_close(ctx, scope) == RK_OK && !overflowed;
}
