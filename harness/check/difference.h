// How one observed tensor differs from another, in the simplest terms that fit.
#pragma once

#include "harness/check/tolerance.h"

typedef enum {
    RK_NOT_A_NUMBER, // it has a NaN or an infinity
    RK_IS_ABSENT,    // and the other is not
    RK_IS_PRESENT,   // and the other is absent
    RK_OTHER_FORM,   // another dtype or shape
    RK_UNOBSERVED,   // the ranks have none of it, or only a part
    RK_UNEXPECTED,   // the reference does not have it
    RK_IS_ZERO,
    RK_IS_NOT_ZERO, // and the other is
    RK_IS_SCALED,
    RK_OTHER_VALUES,
    RK_UNCHECKED, // within a tolerance that is too wide to show much
    RK_MATCHES,
} rk_difference_kind;

typedef struct {
    rk_difference_kind kind;
    bool is_of_all; // whether a factor, or zero, holds for the rows that match too
    double share;   // the largest error over the other's largest element

    // If scaled.
    double factor;
    double precision; // of the factor, as a share of it
    double number;    // the other's value, if it is a single number; otherwise 0
} rk_difference;

typedef struct {
    const rk_observation *seen, *other; // neither is absent
    int64_t first;                      // the element of `other` at which `seen` starts
    double limit;                       // an error above it is a difference
    rk_tolerance tolerance;             // within which a factor must fit; zeroed, none does
} rk_tensor_pair;

// Of a pair that differs. If only some rows do, it tells of those.
rk_difference rk_difference_of(const rk_tensor_pair *pair);

// Rows lie along the first axis, and a scalar has one.
int64_t rk_row_count(const rk_tensor_event *about);
bool rk_row_differs(const rk_tensor_pair *pair, int64_t row);
