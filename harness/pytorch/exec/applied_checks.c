#include "harness/pytorch/exec/applied_checks.h"

#include "harness/check/finding.h"

static bool has_spoken(const rk_rank_log *rank) {
    return rank->pytorch.text[0];
}

static int count_ranks(const rk_job_log *log, bool (*holds)(const rk_rank_log *rank)) {
    int count = 0;
    for (int rank = 0; rank < log->world_size; rank++)
        count += holds(&log->ranks[rank]);
    return count;
}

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
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        const char *lack = seen & 1U << i ? rk_job_check_at(i)->lacks(log->states[i], log) : NULL;
        if (lack)
            rk_rule_out(&gaps, 1U << i, "%s", lack);
        else if ((seen & 1U << i) && rk_job_check_at(i)->note_gaps)
            rk_job_check_at(i)->note_gaps(log->states[i], &gaps);
    }
    if (log->world_size == 1)
        rk_rule_out(&gaps, seen, "there is only one rank");
    note_silent_ranks(log, &gaps);
    return gaps;
}
