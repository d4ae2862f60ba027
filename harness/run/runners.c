#include "harness/run/runners.h"

#include "harness/launch/runtime_runner.h"
#include "harness/pytorch/exec/command_runner.h"

// The last takes any plan.
static const rk_runner *const table[RK_RUNNERS] = {&rk_command_runner, &rk_runtime_runner};

static int index_for(const rk_plan *plan) {
    int index = 0;
    while (index < RK_RUNNERS - 1 && !table[index]->takes(plan))
        index++;
    return index;
}

rk_status rk_prepare_plan(rk_runners *runners, const rk_runner_settings *settings, rk_plan *plan,
                          rk_platform *platform, rk_error *error) {
    int index = index_for(plan);
    return table[index]->prepare(&runners->states[index], settings, plan, platform, error);
}

rk_status rk_run_plan(rk_runners *runners, const rk_launch *launch, rk_error *error) {
    int index = index_for(launch->plan);
    return table[index]->run(runners->states[index], launch, error);
}

void rk_runners_close(rk_runners *runners) {
    for (int i = 0; i < RK_RUNNERS; i++)
        if (runners->states[i])
            table[i]->close(runners->states[i]);
    *runners = (rk_runners){0};
}
