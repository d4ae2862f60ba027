// How far a divergence reaches in one step: which tensors, rows and ranks differ, and how. It
// explains a finding, and never makes one.
#pragma once

#include "harness/check/difference.h"

typedef struct {
    const char *name; // in the evidence
    rk_label rows;    // "rows 0-3 of 8", if only some differ; otherwise empty
} rk_reached_tensor;

// Tensors that differ in one way, on the same ranks.
typedef struct {
    rk_difference difference; // with the largest `share` among them
    RK_ARRAY(rk_reached_tensor) tensors;
    bool *ranks;            // [world size]
    bool is_on_all_holders; // whether each of them is so on all the ranks that have it
    bool holders_vary;      // whether those differ among them, as stages do; `ranks` has them all
    int original;           // of copies: the rank that they are held against, or -1 if that varies
} rk_reach_group;

typedef RK_ARRAY(rk_reach_group) rk_reach_groups;

typedef struct {
    int world_size;
    rk_reach_groups copies;       // each held against the lowest rank's, and matching only if equal
    rk_reach_groups reference;    // both are in the order of the kinds
    RK_ARRAY(const char *) names; // of the reference's tensors in the step, sorted
} rk_reach;

// `job` is either of the evidence's two. Close the reach whether or not this succeeds.
rk_status rk_measure_reach(const rk_evidence *evidence, const rk_job_record *job, int step,
                           rk_reach *reach, rk_error *error);
void rk_reach_close(rk_reach *reach);

bool rk_reach_has(const rk_reach *reach, const char *name);
