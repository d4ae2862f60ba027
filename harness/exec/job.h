// One run of a command on several ranks: started as torchrun would, and watched until it ends or
// shows a finding.
#pragma once

#include "harness/exec/transcript.h"
#include "harness/exec/warm.h"

typedef struct {
    const char *const *words;
    const char *folder; // NULL for ours
    int world_size;
    unsigned checks_off;
    double timeout; // 0 for none
    rk_path logs;   // the folder of this run's logs, as an absolute path; it is made

    // Above 0 in a run for reference, which is stopped after so many steps. It has rounding noise
    // if its seed for that is above 0.
    int reference_steps, noise_seed;

    const rk_path *probe;  // where it is unpacked
    rk_warm_pythons *warm; // NULL to start cold
    int signals;           // the job fails with RK_ABORTED once this is readable
} rk_command_job;

// No process of the job outlives the call. Close the transcript whether or not it succeeds.
rk_status rk_run_command_job(const rk_command_job *job, rk_transcript *transcript, rk_error *error);
