// Parameters that blocks on several pipeline ranks share. Each of those ranks holds a copy, and
// the copies stay equal because all take the sum of their gradients.
#pragma once

#include "runtime/parallel/pipeline/graph.h"

typedef struct {
    // One a trainable parameter, NULL where this rank alone has it; or NULL without a pipeline.
    rk_group **holders;
} rk_ties;

// The graph must be placed.
rk_ties rk_find_ties(rk_context *ctx, const rk_graph *graph);

// Whether this rank's copy of parameter `index` is the one that counts toward a global norm.
bool rk_is_first_holder(rk_ties ties, int index);

// `parameters` are the trainable ones, or their masters. A copy without a gradient takes part with
// zeros, unless none has one.
rk_status rk_sum_tied_gradients(rk_context *ctx, rk_ties ties, rk_slot_list parameters);
