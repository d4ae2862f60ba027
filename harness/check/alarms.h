// What the checks of a user's job have to say: at most one finding, and any warnings.
//
// A finding is what no correct program does. A warning is what a correct program rarely intends.
#pragma once

#include "harness/check/finding.h"

// Zeroed, there are none.
typedef struct {
    rk_finding finding;
    rk_finding warnings[RK_WARNING_KINDS]; // one of each kind at most, at the place of its kind
} rk_alarms;

// The warning of this kind, started afresh. NULL if there is one already, of this step or before.
rk_finding *rk_warn(rk_alarms *alarms, rk_finding_kind kind, int step);

// The finding, started afresh. NULL if the one that is there comes first.
rk_finding *rk_find(rk_alarms *alarms, rk_finding_kind kind, int step);

// Warnings in the order of their steps, and within a step of their kinds. They are borrowed.
typedef struct {
    const rk_finding *items[RK_WARNING_KINDS];
    int count;
} rk_warnings;

// All but those in the set `off`. `alarms` may be NULL.
rk_warnings rk_warnings_of(const rk_alarms *alarms, unsigned off);

// NULL if there is none of this kind.
const rk_finding *rk_warning_of_kind(const rk_warnings *warnings, rk_finding_kind kind);

// A kind's place in a set of warnings. It is 0 for a kind of finding.
static inline unsigned rk_warning_bit(rk_finding_kind kind) {
    return (int)kind >= RK_FIRST_WARNING ? 1U << (kind - RK_FIRST_WARNING) : 0;
}
