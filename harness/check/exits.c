// Crashes, timeouts and errors: how the ranks ended.
#include <string.h>
#include <sys/wait.h>

#include "harness/check/check.h"

static void check_interruption(const rk_job_record *job, rk_finding *finding) {
    const rk_interruption *cut = &job->interruption;
    if (cut->how == RK_RAN_TO_THE_END ||
        !rk_finding_claim(finding, cut->how == RK_DIED ? RK_CRASH : RK_TIMEOUT,
                          job->ranks[cut->rank].step))
        return;
    rk_finding_add_rank(finding, cut->rank);
    rk_finding_say(finding, "rank %d ", cut->rank);
    if (cut->how == RK_RAN_OUT_OF_TIME)
        rk_finding_say(finding, "was still busy after %g s", cut->seconds);
    else if (WIFSIGNALED(cut->wait_status))
        rk_finding_say(finding, "was ended by signal %d (%s)", WTERMSIG(cut->wait_status),
                       strsignal(WTERMSIG(cut->wait_status)));
    else
        rk_finding_say(finding, "ended its process with status %d", WEXITSTATUS(cut->wait_status));

    const rk_rank_record *rank = &job->ranks[cut->rank];
    if (rank->ledger.count > 0) {
        const rk_ledger_entry *last = rank->ledger.items[rank->ledger.count - 1].entry;
        rk_finding_say(finding, "; it last posted %s at %s",
                       rk_signature_label(&last->signature).text, last->location);
        rk_finding_add_location(finding, last->location);
    }
}

// A rank that was stopped while it waited has not failed on its own.
static bool has_failed(const rk_rank_record *rank) {
    return rank->exit && rank->exit->status != RK_OK && rank->exit->status != RK_ABORTED;
}

static void check_failure(const rk_job_record *job, int first, rk_finding *finding) {
    const rk_rank_record *rank = &job->ranks[first];
    if (!has_failed(rank) || !rk_finding_claim(finding, RK_ERROR, rank->step))
        return;
    for (int other = first; other < job->world_size; other++) {
        const rk_rank_record *peer = &job->ranks[other];
        if (has_failed(peer) && peer->step == rank->step) {
            rk_finding_add_rank(finding, other);
            rk_finding_add_location(finding, peer->exit->location);
        }
    }
    rk_finding_say(finding, "rank %d: %s", first, rank->exit->message);
    if (finding->rank_count > 1)
        rk_finding_say(finding, " (%s failed too)",
                       rk_ranks_label(finding->ranks + 1, finding->rank_count - 1).text);
}

void rk_check_exits(const rk_job_record *job, rk_finding *finding) {
    check_interruption(job, finding);
    for (int rank = 0; rank < job->world_size; rank++)
        check_failure(job, rank, finding);
}
