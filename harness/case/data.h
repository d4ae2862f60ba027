// A scenario's random data, on the host.
#pragma once

#include "harness/case/case.h"

// For a scenario with `samples`.
rk_batch rk_training_set(rk_context *ctx, const rk_scenario *scenario);
rk_sampling rk_sampling_of(const rk_scenario *scenario);

// For one with `held_out`.
rk_batch rk_held_out_set(rk_context *ctx, const rk_scenario *scenario);
rk_status rk_observe_score(rk_context *ctx, rk_score score);
