// Mismatches and deadlocks are found in the ledgers, by the checks that every job has.
#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/exec/job_log.h"

static const char *lacks(const void *state, const rk_job_log *log) {
    (void)state;
    int joined = 0;
    int communicated = 0;
    for (const rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++) {
        joined += rank->groups.count > 0;
        communicated += rank->has_communicated;
    }
    if (joined == 0)
        return "it made no process group";
    return log->world_size > 1 && communicated < 2 ? "no two ranks were seen to communicate" : NULL;
}

const rk_job_check rk_collectives_check = {.lacks = lacks};
