// Runs two commands, and finds the first place where they part. docs/compare.md describes how.
#pragma once

#include "harness/launch/runner.h"
#include "harness/pytorch/exec/job.h"

// `job` has the host, the timeout, whether runs should be warm, and the folder for all their
// outputs. `log` becomes that of a job which has ended well, with any finding among its alarms.
// Close it, and free the facts' `comparison`, whether or not this succeeds. RK_INVALID if nothing
// could be compared.
rk_status rk_compare_commands(const rk_command_job *job, const rk_compared_command commands[2],
                              rk_job_log *log, rk_command_facts *facts, rk_error *error);
