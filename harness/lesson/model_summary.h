// What a case in C trains, found by running its `setup`, so that no description can go stale.
#pragma once

#include "harness/case/case.h"

typedef struct {
    // "linear(6, 8), tanh, linear(8, 3). Trained for 3 steps ...". Empty if `setup` failed.
    char text[1024];

    // What its `mistake` then did, which helps to read the source.
    bool has_run_mistake;
    int replaced_own_steps; // entries of `recipe.steps` that it changed after `setup` had
    rk_label changed_kind;  // of the module whose forward it changed, if there is just one
} rk_model_summary;

// The case runs in a worker, so it may crash or hang. The topology has its batch set. Fails only if
// there can be no worker, or with RK_ABORTED as rk_pool_run does.
rk_status rk_summarize_model(const rk_case *subject, const rk_topology *topology, uint64_t seed,
                             double timeout, rk_model_summary *summary, rk_error *error);
