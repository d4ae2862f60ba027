// The ranks' gradients and weights, held against those of one rank.
#pragma once

#include "harness/pytorch/reference/comparability.h"

typedef struct {
    const rk_paired_runs *pair;
    const rk_extra_run *noisy; // [noisy_count]: one rank again, under rounding noise
    int noisy_count;
} rk_reference_runs;

// The first place at which they differ by more than the tolerance.
typedef struct {
    const char *name; // of the parameter on `rank`; NULL if there is no such place
    int step, rank;
    rk_quantity quantity;
    double error, tolerance;
    double share;  // that error, as a share of the reference's largest element
    double factor; // that every gradient is of the reference's, if there is one; otherwise NaN

    rk_agreement agreement; // of the steps before it
    int steps;              // among those, up to the last one that had something to compare
} rk_divergence;

rk_divergence rk_first_divergence(rk_reference_runs runs, int steps);

// Says it in a finding that has been claimed, with the pattern and the cause that it points to.
void rk_describe_divergence(rk_reference_runs runs, const rk_divergence *divergence,
                            rk_finding *finding);

// How many of these first steps have only finite samples.
int rk_finite_steps(const rk_extra_run *alone, int steps);
