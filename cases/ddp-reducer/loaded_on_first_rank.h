// The model of the cases about the initial broadcast. It is pretrained, only the first
// data-parallel rank has loaded it, and no later broadcast would mend another rank's buffers.
#pragma once

#include "harness/case/case.h"

// Layer "1" is a BatchNorm that stays in evaluation mode, so its statistics affect the output.
void rk_set_up_loaded_on_first_rank(rk_context *ctx, rk_scenario *scenario);
