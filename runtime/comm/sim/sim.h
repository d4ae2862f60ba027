// The `sim` backend: every rank in this thread, taking turns in an order drawn from the job's seed.
// A seed replays exactly, and a deadlock is known the moment that no rank can move.
#pragma once

#include "runtime/comm/job.h"

// Gives the failure of the lowest rank that had one of its own; otherwise RK_ABORTED if ranks were
// left waiting; otherwise RK_OK.
rk_status rk_sim_run(const rk_job *job, rk_error *error);
