#include "harness/tests/cases/test_case.h"

void rk_test_set_up_one_layer(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = rk_linear(ctx, 2, 2, true);
    scenario->input = scenario->target = RK_SHAPE(2);
    scenario->steps = 1;
}
