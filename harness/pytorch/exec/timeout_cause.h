// Which rank a job that has run out of time was held up by, and how.
#pragma once

#include "harness/pytorch/exec/job_log.h"

// A rank that is busy, or else one that waits. The network is blamed only if every side of an
// operation is waiting in that very operation. The result has no `seconds`.
rk_interruption rk_cause_of_timeout(const rk_job_log *log);
