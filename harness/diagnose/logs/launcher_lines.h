// How torchrun, torch.multiprocessing, DeepSpeed, mpirun, Slurm and the kernel report the end of a
// process.
#pragma once

#include "harness/diagnose/logs/log_evidence.h"

// "failed (exitcode: -9) local_rank: 1 (pid: 61207)"
rk_message_reader rk_read_first_exit;
// "Root Cause (first observed failure)"
rk_message_reader rk_read_root_cause;
// "-- Process 1 terminated with the following error", "process 1 terminated with signal SIGKILL"
rk_message_reader rk_read_spawned_exit;
// "process rank 2 with PID 0 on node a exited on signal 9"
rk_message_reader rk_read_mpirun_exit;
// "exits with return code = -9"
rk_message_reader rk_read_deepspeed_exit;
// "exitcode  : 1" and the other fields of torchrun's summary, whose prefix may not be known.
rk_message_reader rk_skip_to_summary_field;
// "srun: error: gpu-n02: task 1: Killed"
rk_message_reader rk_read_srun_exit;
// "Detected 1 oom_kill event", "Out of memory: Killed process"
rk_message_reader rk_read_oom_kill;
// "CANCELLED AT", and what else says that the job is being stopped.
rk_message_reader rk_read_cancellation;

// Whether this line, which is not read yet, belongs to a new attempt of the job.
bool rk_shows_restart(const rk_log_evidence *log, const rk_log_line *line);

// A field of torchrun's summary of failures. False if the line is none.
bool rk_read_summary_field(rk_log_evidence *log, const rk_log_line *line);
