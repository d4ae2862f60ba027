// Set-ups for cases under the ring engine. Each model has two layers a pipeline rank, so every
// stage has parameters under any schedule, and no layer's backward needs the layer's output.
#pragma once

#include "harness/case/case.h"

enum { RK_RING_WIDTH = 4 }; // f32 numbers that pass between stages, for each row or token

void rk_set_up_ring(rk_context *ctx, rk_scenario *scenario);

// Sequences of tokens, longest first, and one token longer in each step. Each microbatch is cut to
// its own longest sequence, so no two that have rows are alike in shape.
void rk_set_up_ragged_ring(rk_context *ctx, rk_scenario *scenario);
