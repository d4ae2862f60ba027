// The model of the expert-parallel cases: LayerNorm "0", a mixture "1" and a linear layer "2". Each
// token goes to the one expert that the case names for it, by a margin that no rounding can upset.
#pragma once

#include "harness/case/case.h"

enum { RK_ROUTED_LENGTH = 4, RK_ROUTED_DIM = 6, RK_ROUTED_EXPERTS = 4, RK_ROUTED_HIDDEN = 4 };

// Fills in the options' sizes, and 4 experts unless they give fewer. Returns the mixture. By
// default the first expert gets at least half of every sequence.
rk_module *rk_routed_setup(rk_context *ctx, rk_scenario *scenario, rk_mixture_options options);

// For a `make_batch`: random rows in which feature e stands out in the tokens for expert e. A token
// for a negative expert is all zeros, so all its scores are equal.
rk_batch rk_routed_batch(rk_context *ctx, const rk_scenario *scenario, int step,
                         int (*expert_of)(int64_t row, int64_t position));

// Whether the experts are cut among the `tp` ranks, and whether the positions are too.
bool rk_cuts_routed_experts(const rk_topology *topology);
bool rk_cuts_routed_positions(const rk_topology *topology);
