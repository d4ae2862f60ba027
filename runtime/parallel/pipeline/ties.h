// Parameters that blocks on several pipeline ranks share. Each of those ranks holds a copy, and
// the copies stay equal because all take the sum of their gradients.
#pragma once

#include "runtime/parallel/pipeline/graph.h"

typedef struct {
    rk_slot_list parameters;
    rk_group **holders;   // one a parameter; NULL if this rank alone has it
    rk_slot_list counted; // those that this rank adds to a global norm, so that each counts once
} rk_ties;

// The graph must be placed.
rk_ties rk_find_ties(rk_context *ctx, const rk_graph *graph);

// A copy without a gradient takes part with zeros, unless none has one.
rk_status rk_sum_tied_gradients(rk_context *ctx, const rk_ties *ties);
