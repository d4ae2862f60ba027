// The timings of a comparison: each series' samples, and what the others say of the machine.
#pragma once

#include "reports/compare.h"

// Fills in all that concerns time, after rk_compare_runs with a baseline. False if memory ran out.
bool rk_compare_speeds(rk_comparison *comparison);
