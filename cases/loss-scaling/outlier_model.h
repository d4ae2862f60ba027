// Training in which exactly one element of the gradient overflows float16, in the first step.
#pragma once

#include "harness/case/case.h"

// The outlier's share of a mean over more rows might fit.
enum { RK_MOST_ROWS_WITH_OUTLIER = 512 };

// A wide and deep model: its head reads the raw features beside the hidden ones, and starts at
// zero. One feature of the first sample is huge, which so reaches one weight's gradient and no
// other.
void rk_set_up_outlier(rk_context *ctx, rk_scenario *scenario);
