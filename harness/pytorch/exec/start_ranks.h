// Starting a job's processes, each with its environment: one per rank, or the one launcher.
#pragma once

#include "harness/pytorch/exec/job.h"

int rk_process_count(const rk_command_job *job);

// The file that the process prints to.
rk_path rk_output_of(const rk_command_job *job, int process);

// They belong to the host's reaper, also if this fails.
rk_status rk_start_ranks(const rk_command_job *job, const char *channel,
                         const rk_confinement_entry *confinement, pid_t *processes,
                         rk_error *error);
