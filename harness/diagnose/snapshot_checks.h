// Judges a snapshot. The checks of a job's record need every rank, every member and one moment, and
// a snapshot promises none of them; what two sides must agree on is the same for both.
#pragma once

#include "harness/diagnose/diagnosis_result.h"

// Close the diagnosis whether or not this succeeds.
rk_status rk_diagnose(const rk_snapshot *snapshot, rk_diagnosis *diagnosis, rk_error *error);
