// What a job's end says about virtual GPUs: that it needs them, or that it needs more than they
// are.
#pragma once

#include "harness/pytorch/exec/job.h"

// RK_INVALID, with the reason, if a job on virtual GPUs has failed at something that they cannot
// do. Whatever else its ranks then did is no finding in the user's code.
rk_status rk_check_virtual_limits(const rk_job_log *log, rk_error *error);

// Whether a job that ran without virtual GPUs seems to have failed or quit for want of CUDA.
// `output` is the file with what its first process printed.
bool rk_seems_to_want_cuda(const rk_job_log *log, const char *output, bool has_driver);

// Whether this machine has NVIDIA's.
bool rk_has_gpu_driver(void);
