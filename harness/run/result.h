// A judged cell, in the form that is stored and printed.
#pragma once

#include "harness/run/verdict.h"
#include "reports/result.h"

// It borrows the names, and owns all else that it points at. False if memory ran out. Release
// it either way.
bool rk_make_result(rk_result *result, const rk_cell_run *run, const char *backend,
                    const char *device, const rk_outcome *outcome);
void rk_release_result(rk_result *result);

// NULL for no finding. The caller owns it.
json_t *rk_finding_json(const rk_finding *finding);
