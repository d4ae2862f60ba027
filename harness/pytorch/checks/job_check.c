#include "harness/pytorch/checks/job_check.h"

#include "harness/pytorch/exec/job_log.h"

// The rest of the reference's evidence comes from its extra runs.
static const char *reference_lacks(const void *state, const rk_job_log *log) {
    (void)state;
    int stepped = rk_ranks_that_stepped(log);
    return stepped == 0                ? "no optimizer took a step"
           : stepped < log->world_size ? "not every rank has an optimizer that took a step"
                                       : NULL;
}

const rk_job_check *rk_job_check_at(int index) {
    static const rk_job_check reference = {.lacks = reference_lacks};
    static const rk_job_check *const checks[RK_COMMAND_CHECKS] = {
        &rk_collectives_check, &rk_replicas_check, &reference, &rk_data_check, &rk_updates_check};
    return checks[index];
}
