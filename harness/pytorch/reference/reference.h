// The check `reference`: the job's first steps again, on all its ranks and regrouped onto one.
#pragma once

#include "harness/pytorch/exec/job.h"

// Makes the extra runs that are needed, and adds what they show to the alarms of `log`. `job` is as
// it was run, but with the folder that the extra runs' outputs go under. `gaps` has the job's, and
// gets what was not compared and why. `*steps` is how many were.
rk_status rk_check_against_reference(const rk_command_job *job, rk_job_log *log, rk_gaps *gaps,
                                     int *steps, rk_error *error);
