// Dropout that draws from a generator, as PyTorch's does, with one for each data-parallel rank.
#pragma once

#include "harness/case/case.h"

// The layer, with this rank's generator. It takes the scenario's `state`, and gives it a reference
// that masks each rank's rows from that rank's generator.
rk_module *rk_streamed_dropout(rk_context *ctx, rk_scenario *scenario);
