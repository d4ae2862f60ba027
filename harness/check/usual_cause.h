// The sentence that ends a finding or a warning of a user's own job.
#pragma once

#include "harness/check/finding.h"

// The check's own sentence, or else the one for its kind. NULL for no finding.
const char *rk_usual_cause_of(const rk_finding *finding);
