#include "harness/pytorch/checks/job_check.h"

static const char *lacks(const void *state, const rk_job_log *log) {
    (void)state;
    (void)log;
    return "the probe has sent nothing for it";
}

const rk_job_check rk_data_check = {.lacks = lacks};
