// How far two runs lie apart at each place of a step, and how far rounding could put them.
#pragma once

#include "harness/pytorch/compare/trace.h"

// Two runs, side by side. The pair's step `i` is step `starts[side] + i` of a side.
typedef struct {
    rk_places places;
    rk_trace traces[2];
    int starts[2];  // one is 0; the other is the step that a resumed run starts at
    int begin, end; // the pair's steps that both have readings of
    int measured;   // the side whose readings have drifts
} rk_run_pair;

void rk_run_pair_close(rk_run_pair *pair);

// NULL if there is none.
const rk_reading *rk_pair_reading(const rk_run_pair *pair, int side, int step, int place);

// The number by which a step of the pair is known: that in the unbroken run.
int rk_step_number(const rk_run_pair *pair, int step);

typedef struct {
    bool is_compared;
    // Otherwise two correct runs may differ here, as by padding their rows to other lengths. Such
    // a place only says where a decisive difference began.
    bool is_decisive;
    rk_measure measure;
    double error, tolerance, scale; // the last is the norm of what is compared
} rk_difference;

// Fills one for each place.
void rk_differences_in(const rk_run_pair *pair, int step, rk_difference *differences);

// Error over tolerance; infinite if there is an error and no tolerance.
double rk_ratio_of(const rk_difference *difference);

// The Euclidean distance from `a` to `factor` times `b`. Infinite if just one is not a number.
double rk_sketch_distance(const double *a, const double *b, double factor);

// The error, as a share of a tensor's norm, that the comparison should be able to see.
double rk_pair_resolution(const rk_run_pair *pair);

// Takes the drifts from a run of the measured side under rounding noise. Returns the pair's step
// in which that run differs by more than noise can explain, or -1. No drift is taken from there on.
int rk_take_drifts(rk_run_pair *pair, const rk_trace *noisy);
