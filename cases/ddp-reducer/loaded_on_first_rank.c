#include "cases/ddp-reducer/loaded_on_first_rank.h"

// DDP's broadcast_buffers=False. FSDP has no such broadcast at all.
static rk_status leave_buffers_alone(rk_context *ctx, rk_group *group, rk_slot_list buffers,
                                     int root) {
    return RK_OK;
}

// Every real tensor moves away from its initial value: by up to 0.5, so a variance stays positive.
static void load_pretrained(rk_context *ctx, rk_module *model) {
    rk_slot_list slots = rk_slots(ctx, model);
    RK_EACH(slot, slots)
        if ((*slot)->dtype == RK_F32)
            (*slot)->spread = 0.5;
}

void rk_set_up_loaded_on_first_rank(rk_context *ctx, rk_scenario *scenario) {
    rk_module *frozen = rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(8, false));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), frozen,
                                           rk_tanh_layer(ctx), rk_linear(ctx, 8, 3, true));
    if (rk_failed(ctx))
        return;
    rk_set_training(frozen, false);
    if (rk_dp_index(scenario->topology, ctx->rank) == 0)
        load_pretrained(ctx, scenario->recipe.model);
    scenario->recipe.steps.ddp.broadcast_buffers = leave_buffers_alone;
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}
