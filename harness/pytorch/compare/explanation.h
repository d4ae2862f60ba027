// A comparison in words.
#pragma once

#include "harness/check/finding.h"
#include "harness/pytorch/compare/parting.h"

// "first" or "second".
const char *rk_side_name(int side);

// "the gradient of 0.weight".
rk_label rk_place_label(const rk_place *place);

// `is_unrepeatable` says that a second run of the measured side did not repeat the first, by then.
void rk_explain_parting(const rk_run_pair *pair, const rk_parting *parting, bool is_unrepeatable,
                        rk_finding *finding);

// Appends sentences on how the runs were aligned, and on what agrees.
void rk_explain_agreement(const rk_run_pair *pair, const rk_parting *parting, int noisy_runs,
                          char *text, size_t size);
