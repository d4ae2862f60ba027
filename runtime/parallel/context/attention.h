// The two ways to attend across pieces, as a cut's `attend` does. For this folder only.
#pragma once

#include "runtime/nn/attention.h"
#include "runtime/parallel/context/context_parallel.h"

// Borrows the steps until backward has run.
rk_tensor *rk_ring_attention(rk_context *ctx, const rk_sequence_cut *cut, const rk_cp_steps *steps,
                             rk_tensor *packed, bool causal);

// The pieces must be contiguous, and the ranks must divide the heads.
rk_tensor *rk_all_to_all_attention(rk_context *ctx, const rk_sequence_cut *cut,
                                   const rk_cp_steps *steps, rk_tensor *packed, bool causal);
