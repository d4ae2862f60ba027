// Training for bugs in the seeding of dropout. Any masks are as good as any others, so the losses
// and weights of a correct job need not be the reference's, and these loops do not observe them.
// They observe the untrained model's output in evaluation mode. After each step, the scenario's
// `after_step` observes a quantity that is the same under every correct seeding.
#pragma once

#include "harness/case/case.h"

// For a scenario's `run`: the trainer on the topology.
rk_status rk_train_with_any_masks(rk_context *ctx, const rk_scenario *scenario);

// For its `reference`: the plain loop over whole batches.
rk_status rk_train_plainly_with_any_masks(rk_context *ctx, const rk_scenario *scenario);

// Dropout that draws from a generator, as PyTorch's does, and starts alike on every rank. The
// generator becomes the scenario's `state`, for its `run` to seed or to draw from.
rk_module *rk_seedable_dropout(rk_context *ctx, rk_scenario *scenario);
