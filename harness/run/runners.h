// The table of runners, and what they keep from one plan or run to the next.
#pragma once

#include "harness/launch/runner.h"

enum { RK_RUNNERS = 2 };

// Zeroed, none has begun.
typedef struct {
    void *states[RK_RUNNERS];
} rk_runners;

// Each passes the call on to the runner that takes the plan.
rk_status rk_prepare_plan(rk_runners *runners, const rk_runner_settings *settings, rk_plan *plan,
                          rk_platform *platform, rk_error *error);
rk_status rk_run_plan(rk_runners *runners, const rk_launch *launch, rk_error *error);

void rk_runners_close(rk_runners *runners);
