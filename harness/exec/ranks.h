// The processes of a command's job, each with the channel from its probe.
#pragma once

#include "harness/exec/job.h"

typedef struct {
    pid_t process; // 0 until it is started
    int channel;   // never blocks, and never ends; 0 until it is open
} rk_command_rank;

// `ranks` starts zeroed. End them whether or not this succeeds.
rk_status rk_start_ranks(const rk_command_job *job, rk_command_rank *ranks, rk_error *error);
void rk_end_ranks(const rk_command_job *job, rk_command_rank *ranks);

rk_path rk_log_of(const rk_command_job *job, int rank);
