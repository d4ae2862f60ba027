// The reference of a command: the same command on one rank, and again under rounding noise.
#pragma once

#include "harness/check/check.h"
#include "harness/pytorch/exec/job.h"

enum { RK_NOISY_COMMAND_RUNS = 4 };

// Runs that serve all of a command's world sizes. Zeroed, there are none.
typedef struct {
    const char *const *words;
    int steps;                                  // that the job sampled
    rk_job_log runs[1 + RK_NOISY_COMMAND_RUNS]; // the exact one first
    int count;
} rk_references;

void rk_references_close(rk_references *references);

typedef struct {
    rk_command_job job; // as it was run, but with the folder that its references' outputs go under
    const rk_job_log *log;
    rk_references *references;
} rk_comparison_request;

// Makes the extra runs that are needed and, if it is fair to compare with them, replaces the
// evidence. That then points into the log and the references. `gaps` has the job's, and gets what
// was not compared and why. `*steps` is how many were.
rk_status rk_add_references(const rk_comparison_request *request, rk_evidence *evidence,
                            rk_gaps *gaps, int *steps, rk_error *error);
