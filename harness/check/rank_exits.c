// Crashes, timeouts and errors: how the ranks ended.
#include <string.h>
#include <sys/wait.h>

#include "harness/check/call_text.h"
#include "harness/check/check.h"

static void describe_ending(const rk_interruption *cut, rk_finding *finding) {
    int status = cut->wait_status;
    if (cut->how == RK_RAN_OUT_OF_TIME)
        rk_finding_say(finding, "was still busy after %g s", cut->seconds);
    else if (cut->how == RK_WAS_STOPPED)
        rk_finding_say(finding, "was stopped by signal %d, and had not gone on after %g s",
                       WSTOPSIG(status), cut->seconds);
    else if (cut->how == RK_GOT_NO_DATA)
        rk_finding_say(finding,
                       "was still waiting after %g s, though its peers had come: the network "
                       "between them is slow or cut, or a GPU is stuck",
                       cut->seconds);
    else if (cut->how == RK_WAS_LEFT_WAITING)
        rk_finding_say(finding, "was still waiting after %g s", cut->seconds);
    else if (cut->how == RK_FELL_SILENT)
        rk_finding_say(
            finding,
            "has not been heard from for %.0f s: it is frozen, or its host or link is down",
            cut->seconds);
    else if (cut->how == RK_VANISHED)
        rk_finding_say(finding, "vanished: its connection closed without a word");
    else if (WIFSIGNALED(status))
        rk_finding_say(finding, "was ended by signal %d (%s)", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    else
        rk_finding_say(finding, "ended its process with status %d", WEXITSTATUS(status));
}

static void say_wait(rk_finding *finding, const rk_posted *call) {
    rk_finding_say(finding, "; rank %d waits in ", call->rank);
    rk_say_call(finding, call);
    rk_finding_add_location(finding, call->entry->location);
}

// False if it waits for nothing.
static bool say_waits(const rk_job_record *job, int rank, rk_finding *finding) {
    const rk_rank_record *own = &job->ranks[rank];
    const rk_posted *pending = rk_record_pending(job, rank);
    bool waits = pending;
    if (pending)
        say_wait(finding, pending);
    for (int i = 0; i < own->other_wait_count; i++) {
        const rk_other_wait *other = &own->other_waits[i];
        const rk_posted *call = rk_record_in_flight(job, rank, other->ticket);
        if (call) {
            say_wait(finding, call);
        } else if (other->what[0]) {
            rk_finding_say(finding, "; rank %d waits %s%s%s", rank, other->what,
                           other->location[0] ? " at " : "", other->location);
            rk_finding_add_location(finding, other->location);
        }
        waits = waits || call || other->what[0];
    }
    return waits;
}

static void say_other_ranks_waits(const rk_job_record *job, rk_finding *finding) {
    enum { MOST_NAMED = 3 };
    for (int rank = 0, named = 0; rank < job->world_size && named < MOST_NAMED; rank++)
        named += rank != job->interruption.rank && say_waits(job, rank, finding);
}

static void check_interruption(const rk_job_record *job, rk_finding *finding) {
    const rk_interruption *cut = &job->interruption;
    rk_finding_kind kind = cut->how == RK_DIED || cut->how == RK_VANISHED ? RK_CRASH : RK_TIMEOUT;
    bool is_consequence =
        job->traits.may_crash_on_mismatch && finding->kind == RK_COLLECTIVE_MISMATCH;
    if (cut->how == RK_RAN_TO_THE_END || is_consequence ||
        !rk_finding_claim(finding, kind, job->ranks[cut->rank].step))
        return;
    if (cut->how == RK_LAUNCHER_RAN_OUT_OF_TIME) {
        rk_finding_say(finding,
                       "the command was still running after %g s, and none of its ranks was",
                       cut->seconds);
        return;
    }
    rk_finding_add_rank(finding, cut->rank);
    rk_finding_say(finding, "rank %d ", cut->rank);
    describe_ending(cut, finding);

    const rk_rank_record *rank = &job->ranks[cut->rank];
    bool tells_waits = kind == RK_TIMEOUT && job->traits.may_time_out_waiting;
    if (!(tells_waits && say_waits(job, cut->rank, finding)) && rank->ledger.count > 0) {
        const rk_posted *last = &rank->ledger.items[rank->ledger.count - 1];
        rk_finding_say(finding, "; it last posted ");
        rk_say_call(finding, last);
        rk_finding_add_location(finding, last->entry->location);
    }
    if (tells_waits)
        say_other_ranks_waits(job, finding);
}

static void check_failure(const rk_job_record *job, int first, rk_finding *finding) {
    const rk_rank_record *rank = &job->ranks[first];
    // A network may tell a rank that its peer has died.
    bool is_consequence =
        job->fault.kind == RK_KILL && rank->failure && rank->failure->status == RK_SYSTEM;
    if (!rank->failure || is_consequence || !rk_finding_claim(finding, RK_ERROR, rank->step))
        return;
    rk_rank_list others = {0};
    for (int other = first; other < job->world_size; other++) {
        const rk_rank_record *peer = &job->ranks[other];
        if (peer->failure && peer->step == rank->step) {
            if (other > first)
                rk_rank_list_add(&others, other);
            rk_finding_add_rank(finding, other);
            rk_finding_add_location(finding, peer->failure->location);
        }
    }
    rk_finding_say(finding, "rank %d: %s", first, rank->failure->message);
    if (others.count > 0)
        rk_finding_say(finding, " (%s failed too)", rk_rank_list_label(&others).text);
}

void rk_check_exits(const rk_job_record *job, rk_finding *finding) {
    check_interruption(job, finding);
    for (int rank = 0; rank < job->world_size; rank++)
        check_failure(job, rank, finding);
}

void rk_check_launcher(const rk_job_record *job, rk_finding *finding) {
    if (!job->launcher_failure)
        return;
    if (finding->kind == RK_CRASH)
        rk_finding_say(finding, "; %s", job->launcher_failure);
    else if (finding->kind == RK_NO_FINDING &&
             rk_finding_claim(finding, RK_ERROR, job->ranks[0].step))
        rk_finding_say(finding, "%s", job->launcher_failure);
}
