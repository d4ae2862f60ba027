// How far a tensor may lie from the reference's: a measurement, not a constant.
#pragma once

#include "harness/check/check.h"

// The largest absolute difference between all of `a` and as many elements of `b`, from `b_first`
// on. Infinite if one side is not a number.
double rk_distance_between(const rk_observation *a, const rk_observation *b, int64_t b_first);

// Where that difference is, as an index into `a`.
int64_t rk_farthest_element(const rk_observation *a, const rk_observation *b, int64_t b_first);

typedef struct {
    double limit;
    double largest; // magnitude among the reference's elements
    // An error above the dtype's resolution would pass. Exceeding the limit is still a finding, but
    // staying within it shows little.
    bool too_wide;
} rk_tolerance;

// The error, as a share of a tensor's largest element, that a check must be able to see to count.
double rk_resolution_of(rk_dtype dtype);

// The tolerance of the reference's observation `index`. Fails if the reference is not finite, or
// if a noisy run did not observe the same tensors.
rk_status rk_tolerance_of(const rk_evidence *evidence, int index, rk_tolerance *tolerance,
                          rk_error *error);
