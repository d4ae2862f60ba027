// Watching a job that has been started: examining it as it goes, and deciding when it is over.
#pragma once

#include "harness/pytorch/exec/channel.h"
#include "harness/pytorch/exec/job.h"

// Returns once the job has ended or ought to be, and leaves its processes as they are. Of a
// launcher's worlds, `log` gets one that has a finding, or else the one that trained the most.
rk_status rk_watch_job(const rk_command_job *job, const pid_t *processes, rk_channel *channel,
                       rk_job_log *log, rk_error *error);
