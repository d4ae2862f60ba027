// Running the scripts of jobs/, which need PyTorch.
#pragma once

#include "harness/tests/program.h"
#include "runtime/base/path.h"

// The absolute path of a file in jobs/.
rk_path rk_test_job_path(const char *name);

typedef struct {
    const char *script, *argument; // the second is optional
    const char *kind;              // of its finding or warning; NULL if it is clean
    const char *mentions;          // in the message; or if it is clean, in what was not checked
} rk_test_job;

// Runs them all as one warm folder of cases, on these worlds ("2, 4"), and checks each cell. Where
// a clean job mentions nothing, every check must have applied.
void rk_test_jobs_give(void **state, const rk_test_job *jobs, int count, const char *worlds);
