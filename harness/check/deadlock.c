// Ranks that wait for each other, or for one that has ended.
#include <stdlib.h>

#include "harness/check/check.h"

enum { NOBODY = -1 };

typedef struct {
    const rk_posted *waits_in; // NULL unless the rank was stopped while waiting
    int waits_for;
    bool is_resolved; // `waits_for` is known
    int reached_from; // the start of the first walk to come here, plus one
    bool opens_cycle; // it is the lowest rank of one
} waiter;

typedef struct {
    const rk_job_record *job;
    waiter *ranks; // [world_size]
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
                            : is_same_collective(wait, graph->ranks[member].waits_in))
            continue;
        if (job->ranks[member].exit || !job->is_foreign)
            return member;
        busy = member; // which may yet come
    }
    return busy;
}

// All who wait in one collective wait for the same member, so one search serves them all.
static void resolve(wait_graph *graph, int rank) {
    waiter *self = &graph->ranks[rank];
    self->waits_for = self->waits_in ? first_missing(graph, self->waits_in) : NOBODY;
    if (!self->waits_in || !rk_is_collective(self->waits_in->entry->signature.op))
        return;
    const rk_group_record *group = rk_record_group(graph->job, self->waits_in->entry->group);
    for (int i = 0; i < group->size; i++) {
        waiter *member = &graph->ranks[group->members[i]];
        if (is_same_collective(self->waits_in, member->waits_in)) {
            member->waits_for = self->waits_for;
            member->is_resolved = true;
        }
    }
}

// A walk that meets its own trail has closed a cycle.
static void walk_from(wait_graph *graph, int start) {
    int rank = start;
    for (; rank != NOBODY && !graph->ranks[rank].reached_from; rank = graph->ranks[rank].waits_for)
        graph->ranks[rank].reached_from = start + 1;
    if (rank == NOBODY || graph->ranks[rank].reached_from != start + 1)
        return;
    int lowest = rank;
    for (int next = graph->ranks[rank].waits_for; next != rank; next = graph->ranks[next].waits_for)
        lowest = next < lowest ? next : lowest;
    graph->ranks[lowest].opens_cycle = true;
}

// Of the `waiting` ranks, the finding may have only the first.
static void describe(const wait_graph *graph, int waiting, rk_finding *finding) {
    enum { MOST_NAMED = 4 };
    for (int i = 0; i < waiting && i < finding->rank_count; i++) {
        const rk_ledger_entry *entry = graph->ranks[finding->ranks[i]].waits_in->entry;
        const char *group = rk_record_group(graph->job, entry->group)->about->name;
        rk_finding_add_location(finding, entry->location);
        if (i == 0) {
            rk_text_copy(finding->group, sizeof finding->group, group);
            finding->sequence = entry->sequence;
        }
        if (i < MOST_NAMED)
            rk_finding_say(finding, "%srank %d waits for rank %d in %s on group %s", i ? "; " : "",
                           finding->ranks[i], graph->ranks[finding->ranks[i]].waits_for,
                           rk_signature_op(&entry->signature), group);
        if (i < MOST_NAMED && graph->job->is_foreign && entry->location[0])
            rk_finding_say(finding, " at %s", entry->location);
    }
    if (waiting > MOST_NAMED)
        rk_finding_say(finding, "; and %d more close the circle", waiting - MOST_NAMED);
    if (!finding->is_cycle)
        rk_finding_say(finding, ", but rank %d has ended", finding->ranks[waiting]);
}

static void report_cycle(const wait_graph *graph, int start, rk_finding *finding) {
    int step = graph->ranks[start].waits_in->step;
    int length = 1;
    for (int rank = graph->ranks[start].waits_for; rank != start;
         rank = graph->ranks[rank].waits_for, length++)
        if (graph->ranks[rank].waits_in->step < step)
            step = graph->ranks[rank].waits_in->step;
    if (!rk_finding_claim(finding, RK_DEADLOCK, step))
        return;
    finding->is_cycle = true;
    for (int i = 0, rank = start; i < length; i++, rank = graph->ranks[rank].waits_for)
        rk_finding_add_rank(finding, rank);
    describe(graph, length, finding);
}

// A wait for a rank that failed is only that failure's echo.
static void check_abandoned(const wait_graph *graph, int rank, rk_finding *finding) {
    int missing = graph->ranks[rank].waits_for;
    const rk_exit_event *exit = missing == NOBODY ? NULL : graph->job->ranks[missing].exit;
    if (!exit || exit->status != RK_OK ||
        !rk_finding_claim(finding, RK_DEADLOCK, graph->ranks[rank].waits_in->step))
        return;
    rk_finding_add_rank(finding, rank);
    rk_finding_add_rank(finding, missing);
    describe(graph, 1, finding);
}

rk_status rk_check_deadlock(const rk_job_record *job, rk_finding *finding, rk_error *error) {
    wait_graph graph = {job, calloc(job->world_size + 1, sizeof(waiter))};
    if (!graph.ranks)
        return rk_error_no_memory(error);
    for (int rank = 0; rank < job->world_size; rank++)
        if (job->ranks[rank].exit && job->ranks[rank].exit->status == RK_ABORTED)
            graph.ranks[rank].waits_in = rk_record_pending(job, rank);
    for (int rank = 0; rank < job->world_size; rank++)
        if (!graph.ranks[rank].is_resolved)
            resolve(&graph, rank);
    for (int rank = 0; rank < job->world_size; rank++)
        walk_from(&graph, rank);
    for (int rank = 0; rank < job->world_size; rank++) {
        if (graph.ranks[rank].opens_cycle)
            report_cycle(&graph, rank, finding);
        check_abandoned(&graph, rank, finding);
    }
    free(graph.ranks);
    return RK_OK;
}
