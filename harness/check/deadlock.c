// Ranks that wait for each other, or for one that has ended.
#include "harness/check/check.h"

enum { NOBODY = -1 };

typedef struct {
    const rk_job_record *job;
    const rk_posted *waits_in[RK_MAX_RANKS]; // NULL unless the rank was stopped while waiting
    int waits_for[RK_MAX_RANKS];
} wait_graph;

static bool is_same_collective(const rk_posted *a, const rk_posted *b) {
    return b && rk_is_collective(b->entry->signature.op) && a->entry->group == b->entry->group &&
           a->entry->sequence == b->entry->sequence;
}

// Without one queue, to have posted is enough. A ledger that has lost its beginning shows it by a
// later entry of the same channel.
static bool has_posted_its_side(const rk_job_record *job, int rank, const rk_posted *wait) {
    const rk_ledger_entry *wanted = wait->entry;
    rk_comm_op op = wanted->signature.op;
    RK_EACH(posted, job->ranks[rank].ledger) {
        const rk_signature *side = &posted->entry->signature;
        bool same_channel =
            rk_is_collective(op)
                ? rk_is_collective(side->op)
                : side->op == (op == RK_SEND ? RK_RECEIVE : RK_SEND) && side->peer == wait->rank;
        if (same_channel && posted->entry->group == wanted->group &&
            posted->entry->sequence >= wanted->sequence)
            return true;
    }
    return false;
}

// NOBODY if all have come to the operation, which then is a mismatch or, in a foreign job, slow.
static int first_missing(const wait_graph *graph, const rk_posted *wait) {
    const rk_job_record *job = graph->job;
    int peer = wait->entry->signature.peer;
    if (!rk_is_collective(wait->entry->signature.op))
        return job->is_foreign && has_posted_its_side(job, peer, wait) ? NOBODY : peer;
    const rk_group_record *group = rk_record_group(job, wait->entry->group);
    int busy = NOBODY;
    for (int i = 0; i < group->size; i++) {
        int member = group->members[i];
        if (job->is_foreign ? has_posted_its_side(job, member, wait)
                            : is_same_collective(wait, graph->waits_in[member]))
            continue;
        if (job->ranks[member].exit || !job->is_foreign)
            return member;
        busy = member; // which may yet come
    }
    return busy;
}

static void describe(const wait_graph *graph, rk_finding *finding) {
    enum { MOST_NAMED = 4 };
    int waiting = finding->rank_count - !finding->is_cycle;
    for (int i = 0; i < waiting; i++) {
        const rk_ledger_entry *entry = graph->waits_in[finding->ranks[i]]->entry;
        const char *group = rk_record_group(graph->job, entry->group)->about->name;
        rk_finding_add_location(finding, entry->location);
        if (i == 0) {
            rk_text_copy(finding->group, sizeof finding->group, group);
            finding->sequence = entry->sequence;
        }
        if (i < MOST_NAMED)
            rk_finding_say(finding, "%srank %d waits for rank %d in %s on group %s", i ? "; " : "",
                           finding->ranks[i], graph->waits_for[finding->ranks[i]],
                           rk_signature_op(&entry->signature), group);
        if (i < MOST_NAMED && graph->job->is_foreign && entry->location[0])
            rk_finding_say(finding, " at %s", entry->location);
    }
    if (waiting > MOST_NAMED)
        rk_finding_say(finding, "; and %d more close the circle", waiting - MOST_NAMED);
    if (!finding->is_cycle)
        rk_finding_say(finding, ", but rank %d has ended", finding->ranks[waiting]);
}

// Reports the cycle whose lowest rank is `start`, if there is one.
static void check_cycle(const wait_graph *graph, int start, rk_finding *finding) {
    int step = graph->waits_in[start]->step;
    int rank = graph->waits_for[start];
    for (int hops = 0; rank > start && graph->waits_in[rank] && hops < graph->job->world_size;
         hops++) {
        step = graph->waits_in[rank]->step < step ? graph->waits_in[rank]->step : step;
        rank = graph->waits_for[rank];
    }
    if (rank != start || !rk_finding_claim(finding, RK_DEADLOCK, step))
        return;
    finding->is_cycle = true;
    do {
        rk_finding_add_rank(finding, rank);
        rank = graph->waits_for[rank];
    } while (rank != start);
    describe(graph, finding);
}

// A wait for a rank that failed is only that failure's echo.
static void check_abandoned(const wait_graph *graph, int rank, rk_finding *finding) {
    int missing = graph->waits_for[rank];
    const rk_exit_event *exit = missing == NOBODY ? NULL : graph->job->ranks[missing].exit;
    if (!exit || exit->status != RK_OK ||
        !rk_finding_claim(finding, RK_DEADLOCK, graph->waits_in[rank]->step))
        return;
    rk_finding_add_rank(finding, rank);
    rk_finding_add_rank(finding, missing);
    describe(graph, finding);
}

void rk_check_deadlock(const rk_job_record *job, rk_finding *finding) {
    wait_graph graph = {.job = job};
    for (int rank = 0; rank < job->world_size; rank++)
        if (job->ranks[rank].exit && job->ranks[rank].exit->status == RK_ABORTED)
            graph.waits_in[rank] = rk_record_pending(job, rank);
    for (int rank = 0; rank < job->world_size; rank++)
        graph.waits_for[rank] =
            graph.waits_in[rank] ? first_missing(&graph, graph.waits_in[rank]) : NOBODY;
    for (int rank = 0; rank < job->world_size; rank++)
        if (graph.waits_in[rank]) {
            check_cycle(&graph, rank, finding);
            check_abandoned(&graph, rank, finding);
        }
}
