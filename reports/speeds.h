// The timings of a comparison: each series' samples, and what the others say of the machine.
#pragma once

#include "reports/compare.h"

// Fills in all that concerns time, once the entries are paired. False if memory ran out.
bool rk_compare_speeds(rk_comparison *comparison);
