// The logs of all a job's ranks, and how they become the record that the checks read.
#pragma once

#include "harness/pytorch/exec/coverage_gaps.h"
#include "harness/pytorch/exec/rank_log.h"

typedef struct {
    int world_size;
    rk_rank_log *ranks; // [world_size]

    // Sets of rk_command_check. The probe has failed in the lost ones, which `gaps` says too.
    unsigned checks_off, lost_checks;
    rk_gaps gaps; // that are known while it runs; rk_gaps_of has them all

    rk_interruption interruption;
    char launcher_failure[RK_MESSAGE_SIZE]; // or empty
    // A rank that failed for losing a peer counts as waiting for it. Once that has explained
    // nothing, this makes it a failure like any other.
    bool blames_the_cut_off;
    bool could_not_write; // an extra run under Landlock
    bool has_ended_by_itself;
    rk_label left_running; // what had to be killed after the command had ended; or empty
    double seconds;
} rk_job_log;

// Close it whether or not this succeeds.
rk_status rk_job_log_open(rk_job_log *log, int world_size, rk_error *error);
void rk_job_log_close(rk_job_log *log);

// Opens `record`, with the samples of this many steps; or if that is 0, with the replicas' norms.
// It points into the log, until that next changes. Close it whether or not this succeeds.
rk_status rk_job_log_to_record(const rk_job_log *log, int sampled_steps, rk_job_record *record,
                               rk_error *error);
