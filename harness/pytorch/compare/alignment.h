// Which step of one run belongs beside which step of the other.
#pragma once

#include "harness/pytorch/compare/difference.h"

// Sets the pair's `starts`, from traces that have readings of their first steps. A resumed run
// starts at the other's step that has its weights, or failing that its inputs. False if memory
// ran out.
bool rk_align(rk_run_pair *pair);

// That both runs have, from their starts.
int rk_common_steps(const rk_run_pair *pair);

// How many of those, from the first on, have the very same weights and inputs.
int rk_identical_steps(const rk_run_pair *pair);

// The first step of `trace` that has these inputs, or these weights; or -1.
int rk_step_with_inputs(const rk_trace *trace, const rk_outline *wanted);
int rk_step_with_weights(const rk_trace *trace, const rk_outline *wanted);
