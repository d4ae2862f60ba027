// One confined run of a compared command, under the observer that sends its sketches.
#pragma once

#include "harness/check/finding.h"
#include "harness/pytorch/compare/trace.h"
#include "harness/pytorch/exec/job.h"

typedef struct {
    rk_command_job job; // its host, timeout and outputs, and whether it should be warm
    const rk_compared_command *command;
    int steps;      // after which it is ended
    int noise;      // a seed, or 0 for none
    int noise_from; // the first step that gets it
} rk_trace_request;

typedef struct {
    rk_finding failure;   // of no kind if it ended well
    bool could_not_write; // it failed because its confinement refuses writes
    rk_label pytorch;     // its version; empty if no probe spoke
} rk_run_ending;

// Fills a trace that has its first fields set. A command that fails is no failure of this call.
// RK_INVALID if it cannot be run, or if the probe could not observe it.
rk_status rk_trace_run(const rk_trace_request *request, rk_trace *trace, rk_run_ending *ending,
                       rk_error *error);
