// Whether the ranks and one rank did the same training, so that it is fair to compare them.
#pragma once

#include "harness/pytorch/reference/extra_run.h"

typedef struct {
    const rk_extra_run *ranks, *alone;
    // For each rank, an object with the name that each of its parameters has on one rank. A
    // pipeline's stage numbers its layers from 0. Owned.
    json_t *twins;
    bool has_ambiguous_twins; // some parameters are left out of it
} rk_paired_runs;

// Finds the twins. Returns why the two did not start from the same model, or NULL if they did.
const char *rk_paired_runs_open(rk_paired_runs *pair, const rk_extra_run *ranks,
                                const rk_extra_run *alone);
void rk_paired_runs_close(rk_paired_runs *pair);

// NULL if it has none.
const char *rk_twin_of(const rk_paired_runs *pair, int rank, const char *name);

// Why this step, which both have observed, was not taken under the same conditions; or NULL.
const char *rk_unlike_in(const rk_paired_runs *pair, int step);

// Why a difference in this step need be no bug, although agreement would count; or NULL.
const char *rk_doubt_in(const rk_paired_runs *pair, int step);

// How many batches of a loader's one rank takes for each of rank 0's.
double rk_batches_per_batch(const rk_extra_run *ranks, const rk_extra_run *alone);

// Whether some rank has this fact true in this step.
bool rk_any_rank(const rk_extra_run *run, int step, const char *fact);
