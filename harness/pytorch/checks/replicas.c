#include <string.h>

#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/exec/job_log.h"

static bool has_norm_named(const rk_rank_log *rank, const char *name) {
    RK_EACH(norm, rank->norms)
        if (strcmp(norm->about.name, name) == 0)
            return true;
    return false;
}

static const char *lacks(const void *state, const rk_job_log *log) {
    (void)state;
    if (rk_ranks_that_stepped(log) == 0)
        return "no optimizer took a step";
    for (const rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++)
        for (const rk_rank_log *peer = log->ranks; peer < log->ranks + log->world_size; peer++)
            if (peer != rank && rank->norms.count > 0 &&
                has_norm_named(peer, rank->norms.items[rank->norms.count - 1].about.name))
                return NULL;
    return log->world_size > 1 ? "no two ranks were seen to update one parameter" : NULL;
}

const rk_job_check rk_replicas_check = {.lacks = lacks};
