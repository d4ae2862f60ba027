// Which checks a finished job gave something to look at. Silence is clean only under those.
#pragma once

#include "harness/pytorch/exec/job_log.h"

// The job's own gaps, and all that its evidence lacks. For the reference, the extra runs may show
// more.
rk_gaps rk_gaps_of(const rk_job_log *log);
