// What the checks of a user's job have to say: at most one finding, and any warnings.
//
// A finding is what no correct program does. A warning is what a correct program rarely intends.
#pragma once

#include "harness/check/finding.h"

// How closely tensors have matched a reference's, where none differs.
typedef struct {
    int compared;      // observations held against the reference
    int unchecked;     // others, whose rounding noise would hide an error of `resolution`
    double resolution; // a share of a tensor's largest element
    rk_label first_unchecked;
    double worst_ratio; // the largest error over tolerance
} rk_agreement;

// Zeroed, there are none.
typedef struct {
    rk_finding finding;
    rk_finding warnings[RK_WARNING_KINDS]; // one of each kind at most, at the place of its kind
    rk_agreement agreement;
} rk_alarms;

// The warning of this kind, started afresh. NULL if there is one already, of this step or before.
rk_finding *rk_warn(rk_alarms *alarms, rk_finding_kind kind, int step);

// The finding, started afresh. NULL if the one that is there comes first.
rk_finding *rk_find(rk_alarms *alarms, rk_finding_kind kind, int step);
