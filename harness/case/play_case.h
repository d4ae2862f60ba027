// Playing a case on a rank.
#pragma once

#include "harness/case/case.h"

typedef enum { RK_FAULTY, RK_FIXED } rk_variant;

const char *rk_variant_name(rk_variant variant);

typedef struct rk_play {
    const rk_case *subject;
    rk_variant variant;
    const rk_topology *topology; // with its batch set
    uint64_t seed;

    bool has_processes;     // whether each rank is one
    bool is_restart;        // then no fault strikes, and the topology is the restarted one
    rk_storage_log storage; // what the attempt before it has left
} rk_play;

// The defaults, and on top of them the case's `setup`.
rk_scenario rk_set_up_scenario(rk_context *ctx, const rk_play *play);

// The recipe's model, or the root of its graph. NULL if it has neither.
rk_module *rk_model_of(const rk_scenario *scenario);

// A job's main functions; `play` is an rk_play. The second ignores the variant.
void rk_play_variant(rk_context *ctx, void *play);
void rk_play_reference(rk_context *ctx, void *play);

// The reference again, with its model's forward and backward in the topology's dtype.
void rk_play_reference_in_dtype(rk_context *ctx, void *play);
