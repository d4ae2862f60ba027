#include "harness/pytorch/exec/applied_checks.h"

#include <string.h>

#include "harness/check/finding.h"

static bool has_spoken(const rk_rank_log *rank) {
    return rank->pytorch.text[0];
}

static bool has_joined(const rk_rank_log *rank) {
    return rank->groups.count > 0;
}

static bool has_communicated(const rk_rank_log *rank) {
    return rank->has_communicated;
}

static bool has_stepped(const rk_rank_log *rank) {
    return rank->step > 0;
}

static bool has_replicas(const rk_rank_log *rank) {
    return rank->norms.count > 0;
}

static int count_ranks(const rk_job_log *log, bool (*holds)(const rk_rank_log *rank)) {
    int count = 0;
    for (int rank = 0; rank < log->world_size; rank++)
        count += holds(&log->ranks[rank]);
    return count;
}

static bool has_norm_named(const rk_rank_log *rank, const char *name) {
    RK_EACH(norm, rank->norms)
        if (strcmp(norm->about.name, name) == 0)
            return true;
    return false;
}

// Tries only each rank's latest, which is enough to tell a comparison from none.
static bool do_ranks_share_a_replica(const rk_job_log *log) {
    for (const rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++)
        for (const rk_rank_log *peer = log->ranks; peer < log->ranks + log->world_size; peer++)
            if (peer != rank && has_replicas(rank) &&
                has_norm_named(peer, rank->norms.items[rank->norms.count - 1].about.name))
                return true;
    return false;
}

// The table of checks: what each needs of a job in which a probe has spoken. NULL if it is there.

static const char *lacks_collectives(const rk_job_log *log) {
    if (count_ranks(log, has_joined) == 0)
        return "it made no process group";
    if (log->world_size > 1 && count_ranks(log, has_communicated) < 2)
        return "no two ranks were seen to communicate";
    return NULL;
}

static const char *lacks_steps(const rk_job_log *log) {
    return count_ranks(log, has_stepped) == 0 ? "no optimizer took a step" : NULL;
}

static const char *lacks_replicas(const rk_job_log *log) {
    if (lacks_steps(log) || log->world_size == 1)
        return lacks_steps(log);
    if (count_ranks(log, has_replicas) == 0)
        return "no parameter is under DDP, or has its own gradient all-reduced";
    return do_ranks_share_a_replica(log) ? NULL : "no two ranks were seen to update one parameter";
}

static const char *lacks_samples(const rk_job_log *log) {
    if (lacks_steps(log) || count_ranks(log, has_stepped) == log->world_size)
        return lacks_steps(log);
    return "not every rank has an optimizer that took a step";
}

static const struct {
    rk_command_check check;
    const char *(*lacks)(const rk_job_log *log);
} checks[RK_COMMAND_CHECKS] = {
    {RK_CHECK_COLLECTIVES, lacks_collectives},
    {RK_CHECK_REPLICAS, lacks_replicas},
    {RK_CHECK_REFERENCE, lacks_samples},
};

static void note_silent_ranks(const rk_job_log *log, rk_gaps *gaps) {
    rk_rank_list silent = {0};
    for (int rank = 0; rank < log->world_size; rank++)
        if (!has_spoken(&log->ranks[rank]))
            rk_rank_list_add(&silent, rank);
    if (silent.count > 0)
        rk_leave_out(gaps, RK_ALL_CHECKS, "the probe saw nothing of %s",
                     rk_rank_list_label(&silent).text);
}

rk_gaps rk_gaps_of(const rk_job_log *log) {
    rk_gaps gaps = {0};
    unsigned on = RK_ALL_CHECKS & ~log->checks_off;
    rk_rule_out(&gaps, log->checks_off, "switched off");
    rk_add_gaps(&gaps, on, &log->gaps, NULL);
    // What a failed probe did not send says nothing of the job.
    unsigned seen = on & ~log->lost_checks;
    if (count_ranks(log, has_spoken) == 0) {
        rk_rule_out(
            &gaps, seen,
            "the probe saw no PyTorch job (it is not loaded if the command replaces PYTHONPATH)");
        return gaps;
    }
    for (int i = 0; i < RK_LENGTH(checks); i++)
        if ((seen & checks[i].check) && checks[i].lacks(log))
            rk_rule_out(&gaps, checks[i].check, "%s", checks[i].lacks(log));
    if (log->world_size == 1)
        rk_rule_out(&gaps, seen, "there is only one rank");
    note_silent_ranks(log, &gaps);
    return gaps;
}
