#include "cases/loss-scaling/outlier_model.h"

enum { FEATURES = 6, HIDDEN = 8, OUTLIER = 1 << 15 };

static rk_batch batch_with_outlier(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    if (step == 0) {
        rk_fill(ctx, rk_alias(ctx, batch.x, 0, RK_SCALAR), OUTLIER);
        rk_fill(ctx, rk_alias(ctx, batch.y, 0, RK_SCALAR), 1);
    }
    return batch;
}

void rk_set_up_outlier(rk_context *ctx, rk_scenario *scenario) {
    rk_module *head = rk_linear(ctx, FEATURES + HIDDEN, 1, false);
    if (rk_failed(ctx))
        return;
    rk_find_slot(head, "weight")->spread = 0;
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_linear(ctx, FEATURES, HIDDEN, true),
                      rk_tanh_layer(ctx), rk_skip_layer(ctx, RK_CONCAT_SKIP), head);
    scenario->input = RK_SHAPE(FEATURES);
    scenario->target = RK_SHAPE(1);
    scenario->make_batch = batch_with_outlier;
}
