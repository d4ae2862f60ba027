// The user's own versions of the packages that a case pins, for --installed.
#pragma once

#include "harness/case/command_case.h"
#include "harness/pytorch/exec/job.h"

// Gives {NAME: VERSION} for those of the faulty variant's packages that the job's Python has, and
// for "torch" and "python". The caller owns it. RK_UNSUPPORTED if it lacks what the bug is in.
rk_status rk_find_installed_versions(const rk_case_command *command, const rk_command_job *job,
                                     json_t **versions, rk_error *error);
