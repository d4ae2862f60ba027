// What the exit of a process says about a job's ranks.
#pragma once

#include "harness/pytorch/exec/job_log.h"

// Of a rank that Rankle has started. `output` is the file that it has printed to.
void rk_note_rank_exit(rk_job_log *log, int rank, int wait_status, const char *output);

typedef struct {
    bool has_exited;
    int wait_status;
    const char *output;
    const char *exception; // of a process of the launcher's that was no rank; or empty
} rk_launcher_end;

// Once a launcher's job is over, or is about to be ended.
void rk_note_launcher_end(rk_job_log *log, rk_launcher_end launcher);
