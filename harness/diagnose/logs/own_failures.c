// Which of the errors in a log are their ranks' own. Most are not: they follow from a timeout or
// from another rank's end, or the rank handled them and went on.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/diagnosis_result.h"
#include "harness/diagnose/logs/log_snapshot.h"
#include "harness/diagnose/logs/scan.h"

typedef enum { OWN, SECONDARY, OUTLIVED, LATE, REPEATED } judgement;

typedef struct {
    const rk_logged_error *error;
    int rank; // or -1
    judgement verdict;
} candidate;

// What the logs say of one rank.
typedef struct {
    const rk_watchdog_report *timeout;
    candidate *exception; // its own if it has one; else a secondary one, or NULL
    bool has_failed;
} rank_history;

typedef struct {
    rk_assembly *assembly;
    const rk_log_evidence *log;
    RK_ARRAY(candidate) all;
    rank_history *ranks; // [world]
    bool has_silent_rank, has_trouble;
} judging;

// To look a rank up takes a walk over the sightings, and to match an exit one over the errors.
enum { MOST_SEARCHES = 1024 };

static bool gather(judging *j) {
    int world = j->assembly->world;
    int searches = 0;
    j->has_trouble = j->log->has_timed_out;
    RK_EACH(error, j->log->errors) {
        int rank = error->origin.rank >= 0 || searches++ >= MOST_SEARCHES
                       ? error->origin.rank
                       : rk_global_rank(j->assembly, error->origin);
        if (!RK_PUSH(&j->all, (candidate){error, rank, OWN}))
            return false;
        world = rank < world ? world : rank + 1;
        j->has_trouble |= error->kind != RK_PRINTED;
    }
    j->ranks = calloc(world + 1, sizeof *j->ranks);
    if (!j->ranks)
        return false;
    RK_EACH(report, j->log->reports) {
        int rank = rk_reporting_rank(j->assembly, report);
        if (rank >= 0 && report->has_timed_out && !j->ranks[rank].timeout)
            j->ranks[rank].timeout = report;
    }
    for (int rank = 0; rank < world; rank++)
        j->has_silent_rank |= !j->ranks[rank].timeout;
    return true;
}

// The logs of hosts may have been joined, so their order alone does not excuse a rank's exception.
static bool is_late(const judging *j, const candidate *c) {
    rk_log_moment moment = c->error->moment;
    if (c->rank >= 0 && c->error->kind != RK_EXITED && moment.node != j->log->first_timeout.node)
        moment.stream = ~j->log->first_timeout.stream;
    return j->log->has_timed_out && rk_is_before(&j->log->first_timeout, &moment);
}

static judgement judge_exception(const judging *j, const candidate *c) {
    const rk_logged_error *error = c->error;
    const rk_watchdog_report *timeout = c->rank >= 0 ? j->ranks[c->rank].timeout : NULL;
    bool has_job_gone_on = j->log->steps - error->steps >= RK_STEPS_TO_GO_ON;
    if (error->is_outlived || (error->kind == RK_PRINTED && has_job_gone_on && !j->has_trouble))
        return OUTLIVED;
    if (error->is_secondary)
        return error->kind == RK_PRINTED && has_job_gone_on ? OUTLIVED : SECONDARY;
    if (is_late(j, c) || (timeout && rk_is_before(&timeout->moment, &error->moment)))
        return LATE;
    if (error->kind == RK_UNCAUGHT)
        return timeout && has_job_gone_on ? OUTLIVED : OWN;
    if (timeout || (!j->has_trouble && !error->reaches_top))
        return OUTLIVED;
    // Where every rank has timed out, none has ended. But the last rank may be unknown.
    bool are_all_alive =
        j->log->has_timed_out && !j->has_silent_rank &&
        (j->assembly->is_world_stated || (!error->reaches_top && error->origin.pid < 0));
    return c->rank < 0 && (has_job_gone_on || are_all_alive) ? OUTLIVED : OWN;
}

static void judge_exceptions(judging *j) {
    RK_EACH(c, j->all) {
        if (c->error->kind == RK_EXITED)
            continue;
        c->verdict = judge_exception(j, c);
        candidate **known = c->rank >= 0 ? &j->ranks[c->rank].exception : NULL;
        if (known && (!*known || (*known)->verdict == OUTLIVED || c->verdict == OWN))
            *known = c;
    }
}

// What else an exit's node has to tell.
typedef struct {
    candidate *unnamed; // an exception of no known rank that would explain the exit
    bool has_unnamed_secondary;
    const rk_logged_error *first; // of its launcher's exits
    bool has_other_exits;         // of other ranks, with the same code
    bool is_named_elsewhere;      // by the launcher's summary, or by a launcher within this one
} surroundings;

static bool could_end_with(const rk_logged_error *exception, int code) {
    return exception->failure.is_crash
               ? code < 0
               : code > 0 || (code == -SIGABRT && exception->kind == RK_UNCAUGHT);
}

static surroundings look_around(const judging *j, const candidate *exit) {
    surroundings found = {0};
    const rk_log_origin *own = &exit->error->origin;
    RK_EACH(c, j->all) {
        const rk_logged_error *error = c->error;
        bool is_exit = error->kind == RK_EXITED;
        found.is_named_elsewhere |=
            is_exit && error->origin.local_rank >= 0 &&
            (own->local_rank < 0 ||
             (own->rank < 0 && error->origin.rank >= 0 && error->origin.node == own->node));
        if (error->origin.node != own->node || c == exit)
            continue;
        if (is_exit) {
            found.first = error->is_first ? error : found.first;
            found.has_other_exits |=
                error->code == exit->error->code && error->origin.local_rank != own->local_rank;
        } else if (c->rank < 0 && could_end_with(error, exit->error->code)) {
            found.has_unnamed_secondary |= error->is_secondary;
            found.unnamed = error->is_secondary || error->is_outlived ? found.unnamed : c;
        }
    }
    return found;
}

// An exit confirms its rank's exception, or tells whose an unnamed one was.
static judgement judge_exit(judging *j, candidate *exit) {
    const rk_logged_error *error = exit->error;
    rank_history *history = exit->rank >= 0 ? &j->ranks[exit->rank] : &(rank_history){0};
    if (error->is_secondary || history->timeout)
        return SECONDARY;
    bool is_early = !j->log->has_timed_out || rk_is_before(&error->moment, &j->log->first_timeout);
    candidate *exception = history->exception;
    if (exception && (exception->verdict != OUTLIVED || error->code > 0)) {
        if (!exception->error->is_secondary && is_early && !exception->error->is_outlived)
            exception->verdict = OWN;
        if (!exception->error->is_outlived)
            return REPEATED;
    }
    surroundings around = look_around(j, exit);
    if (around.is_named_elsewhere)
        return REPEATED;
    if (is_late(j, exit) || (!error->is_first && around.first && around.first->code != error->code))
        return SECONDARY;
    bool is_in_doubt = around.has_unnamed_secondary && (!around.unnamed || around.has_other_exits);
    if (around.unnamed && !is_in_doubt) {
        exit->error = around.unnamed->error;
        around.unnamed->verdict = REPEATED;
        return OWN;
    }
    // The watchdog ends its process with SIGABRT, whoever was at fault.
    return is_in_doubt || error->code == -SIGABRT ? SECONDARY : OWN;
}

static bool is_nccls(const rk_logged_error *error) {
    static const char *const signs[] = {"DistBackendError", "NCCL error", "NCCL Error", NULL};
    return rk_mentions_any(error->failure.what, signs);
}

// NCCL has many words for a peer that has gone, so its errors count only where there is no other.
static void prefer_other_errors_to_nccls(judging *j) {
    bool has_other = false;
    RK_EACH(c, j->all)
        has_other |= c->verdict == OWN && c->rank >= 0 && !is_nccls(c->error);
    RK_EACH(c, j->all)
        if (has_other && c->verdict == OWN && is_nccls(c->error))
            c->verdict = SECONDARY;
}

// PyTorch raises none of these for a peer, so the connection was to something else, such as
// storage.
static bool is_pythons(const rk_logged_error *error) {
    static const char *const signs[] = {"ConnectionResetError", "BrokenPipeError", "[Errno ", NULL};
    return rk_mentions_any(error->failure.what, signs);
}

// A rank that ends with a lost connection before any timeout is itself the first to fail, if the
// connection was not to a rank, or if all the other ranks lived on to time out.
static void blame_early_losses(judging *j) {
    const rk_assembly *assembly = j->assembly;
    int without_timeout = 0;
    for (int rank = 0; rank < assembly->world; rank++)
        without_timeout += !j->ranks[rank].timeout;
    bool has_own = false;
    RK_EACH(c, j->all)
        has_own |= c->verdict == OWN;
    if (has_own || !j->log->has_timed_out)
        return;
    RK_EACH(c, j->all) {
        const rk_logged_error *error = c->error;
        if (c->verdict == SECONDARY && error->kind == RK_UNCAUGHT && !error->is_timeout &&
            c->rank >= 0 && !j->ranks[c->rank].timeout &&
            rk_is_before(&error->moment, &j->log->first_timeout) &&
            (is_pythons(error) || (assembly->is_world_stated && without_timeout == 1)))
            c->verdict = OWN;
    }
}

static rk_snapshot_failure failure_of(const candidate *c) {
    rk_snapshot_failure failure = c->error->failure;
    const rk_log_origin *origin = &c->error->origin;
    failure.rank = c->rank;
    if (c->rank < 0 && origin->local_rank >= 0)
        failure.process = rk_label_of("local rank %d of a host", origin->local_rank);
    else if (c->rank < 0 && origin->pid >= 0)
        failure.process = rk_label_of("process %d", origin->pid);
    else if (c->rank < 0 && origin->task >= 0)
        failure.process = rk_label_of("a process of task %d", origin->task);
    return failure;
}

// One per rank, and one of no known rank if no other is known. The earliest goes first.
static bool add_own(judging *j) {
    rk_snapshot *snapshot = j->assembly->snapshot;
    const candidate *earliest = NULL;
    const candidate *unnamed = NULL;
    RK_EACH(c, j->all) {
        if (c->verdict != OWN || (c->rank >= 0 && j->ranks[c->rank].has_failed))
            continue;
        if (c->rank < 0) {
            unnamed = unnamed ? unnamed : c;
            continue;
        }
        j->ranks[c->rank].has_failed = true;
        if (!rk_logged_rank(j->assembly, c->rank) || !RK_PUSH(&snapshot->failures, failure_of(c)))
            return false;
        if (earliest && rk_is_before(&c->error->moment, &earliest->error->moment)) {
            snapshot->failures.items[snapshot->failures.count - 1] = snapshot->failures.items[0];
            snapshot->failures.items[0] = failure_of(c);
            earliest = c;
        }
        earliest = earliest ? earliest : c;
    }
    return earliest || !unnamed || RK_PUSH(&snapshot->failures, failure_of(unnamed));
}

static bool add_absence(judging *j, const rk_ras_absence *absence, int rank) {
    rk_snapshot_failure failure = {.rank = rank, .is_crash = true, .process = absence->name};
    rk_text_copy(failure.what, sizeof failure.what,
                 absence->is_dead ? "is dead, by the report of ncclras" : "did not answer ncclras");
    if (rank >= 0) {
        rk_text_append(failure.what, sizeof failure.what, " (%s)", absence->name.text);
        j->ranks[rank].has_failed = true;
    }
    return (rank < 0 || rk_logged_rank(j->assembly, rank)) &&
           RK_PUSH(&j->assembly->snapshot->failures, failure);
}

// After a timeout, ranks go missing because they have aborted.
static bool add_unanswering(judging *j) {
    const rk_ras_reports *ras = &j->log->ras;
    rk_snapshot *snapshot = j->assembly->snapshot;
    if (snapshot->failures.count > 0)
        return true;
    const rk_ras_absence *unranked = NULL;
    RK_EACH(absence, ras->absences) {
        if (absence->report != ras->reports)
            continue;
        int rank = absence->rank;
        if (rank < 0 || absence->size != j->assembly->world || rank >= absence->size)
            unranked = unranked ? unranked : absence;
        else if (!j->ranks[rank].timeout && !j->ranks[rank].has_failed &&
                 !add_absence(j, absence, rank))
            return false;
    }
    if (snapshot->failures.count > 0 || j->log->has_timed_out)
        return true;
    if (unranked && ras->unanswering <= 1)
        return add_absence(j, unranked, -1);
    if (ras->unanswering == 0)
        return true;
    rk_snapshot_failure failure = {.rank = -1, .is_crash = true, .process = {"a part of the job"}};
    rk_text_append(failure.what, sizeof failure.what,
                   "did not answer ncclras: %d process%s, which `ncclras -v` lists",
                   ras->unanswering, ras->unanswering == 1 ? "" : "es");
    return RK_PUSH(&snapshot->failures, failure);
}

// An exception tells more than an exit.
static bool add_secondary(judging *j) {
    rk_snapshot *snapshot = j->assembly->snapshot;
    const candidate *first = NULL;
    RK_EACH(c, j->all) {
        if (c->verdict != SECONDARY)
            continue;
        snapshot->has_timed_out |= c->error->is_timeout;
        if (c->rank >= 0 && c->error->kind != RK_EXITED) {
            rk_snapshot_rank *own = rk_logged_rank(j->assembly, c->rank);
            if (!own)
                return false;
            own->has_secondary_error = true;
        }
        if (!first ||
            (first->error->kind == RK_EXITED &&
             (c->error->kind != RK_EXITED || (c->error->is_first && !first->error->is_first))))
            first = c;
    }
    if (first)
        snapshot->secondary_error = failure_of(first);
    return true;
}

// NULL if it needs no mention.
static const char *why_set_aside(const judging *j, const candidate *c) {
    const rk_logged_error *error = c->error;
    if (!error->is_secondary && c->verdict == OUTLIVED)
        return "The process seems to have gone on afterwards.";
    if (!error->is_secondary && c->verdict == LATE)
        return "That came after the first timeout, and may follow from it.";
    if (c->verdict == SECONDARY && error->kind != RK_EXITED && !error->is_timeout &&
        j->log->has_timed_out && rk_is_before(&error->moment, &j->log->first_timeout))
        return "That came before the timeouts, but such an error mostly has its cause elsewhere.";
    return NULL;
}

// The first for each reason.
static void note_set_aside(judging *j) {
    bool is_noted[REPEATED + 1] = {0};
    RK_EACH(c, j->all) {
        const char *reason = is_noted[c->verdict] ? NULL : why_set_aside(j, c);
        if (!reason)
            continue;
        is_noted[c->verdict] = true;
        rk_snapshot_failure failure = failure_of(c);
        RK_NOTE_UNSEEN(j->assembly, "Whether it matters that %s %s. %s",
                       rk_failed_process(&failure).text, rk_failure_text(&failure).text, reason);
    }
}

static void note_stuck_watchdogs(judging *j) {
    RK_EACH(c, j->all) {
        if (!c->error->is_stuck)
            continue;
        j->assembly->snapshot->has_stuck_watchdog = true;
        rk_snapshot_failure failure = failure_of(c);
        RK_NOTE_UNSEEN(j->assembly,
                       "What held up the watchdog of %s. A CUDA or NCCL "
                       "call that does not return can, and so can a thread that keeps the GIL.",
                       rk_failed_process(&failure).text);
        return;
    }
}

bool rk_add_failures(rk_assembly *assembly) {
    judging j = {.assembly = assembly, .log = assembly->log};
    bool sound = gather(&j);
    if (sound) {
        judge_exceptions(&j);
        int searches = 0;
        RK_EACH(c, j.all)
            if (c->error->kind == RK_EXITED)
                c->verdict = searches++ < 4 * MOST_SEARCHES ? judge_exit(&j, c) : REPEATED;
        prefer_other_errors_to_nccls(&j);
        blame_early_losses(&j);
        sound = add_own(&j) && add_unanswering(&j) && add_secondary(&j);
    }
    RK_EACH(failure, assembly->snapshot->failures)
        if (failure->rank >= 0)
            assembly->numbering = RK_GLOBAL_RANKS;
    if (sound && assembly->snapshot->failures.count == 0) {
        note_set_aside(&j);
        note_stuck_watchdogs(&j);
    }
    free(j.all.items);
    free(j.ranks);
    return sound;
}
