// The logs of all a job's ranks, and how they become the record that the checks read.
#pragma once

#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/exec/coverage_gaps.h"
#include "harness/pytorch/exec/rank_log.h"

// Takes the messages that only an extra run sends, which are of the kind "observation". It returns
// false for a damaged one, or if memory ran out.
typedef struct {
    bool (*receive)(void *user, int rank, json_t *message);
    void *user;
} rk_observer;

struct rk_job_log {
    int world_size;
    rk_rank_log *ranks;              // [world_size]
    void *states[RK_COMMAND_CHECKS]; // of each rk_job_check
    rk_alarms *alarms;               // as of the last rk_job_log_examine
    rk_observer observer;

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
};

// Close it whether or not this succeeds.
rk_status rk_job_log_open(rk_job_log *log, int world_size, rk_error *error);
void rk_job_log_close(rk_job_log *log);

// False if it is not what a probe sends, or if memory ran out.
bool rk_job_log_add(rk_job_log *log, int rank, json_t *message, double time);

int rk_ranks_that_stepped(const rk_job_log *log);

// Renews the alarms, from the checks that are switched on and have not been ruled out.
void rk_job_log_examine(rk_job_log *log);

// Opens `record`, which points into the log until that next changes. Close it whether or not this
// succeeds.
rk_status rk_job_log_to_record(const rk_job_log *log, rk_job_record *record, rk_error *error);
