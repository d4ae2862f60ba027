// Whether a job and a run on one rank are the same training, so that it is fair to compare them.
#pragma once

#include "harness/pytorch/exec/job_log.h"

// The steps that every rank has sampled, from the first on.
int rk_sampled_steps(const rk_job_log *log);

// How many steps, from the first on, the two both sampled and took under the same conditions. All
// that differs in the next is added to `differences`, which starts empty.
int rk_comparable_steps(const rk_job_log *job, const rk_job_log *one_rank, rk_gaps *differences);

// Whether these first steps have moved some parameter by many times the least tolerance. At a
// learning rate of 0, any two runs agree.
bool rk_has_moved(const rk_job_log *log, int steps);
