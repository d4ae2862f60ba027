// In the record of a job that is over: ranks that waited for each other, or for one that had ended.
#include <stdlib.h>

#include "harness/check/call_text.h"
#include "harness/check/check.h"
#include "harness/check/wait_graph.h"

typedef struct {
    const rk_posted *waits_in; // NULL unless the rank was stopped while waiting
    bool is_resolved;          // its edge in the graph is known
    bool is_stuck;             // it can never post again
    bool opens_cycle;          // it is the lowest rank of one
} waiter;

typedef struct {
    const rk_job_record *job;
    waiter *ranks;       // [world_size]
    rk_wait_node *graph; // [world_size]
} job_waits;

static bool is_same_collective(const rk_posted *a, const rk_posted *b) {
    return b && rk_is_collective(b->entry->signature.op) && a->entry->group == b->entry->group &&
           a->entry->sequence == b->entry->sequence;
}

// Without one queue, to have posted is enough, unless a device holds the call back. A ledger that
// has lost its beginning shows it by a later entry of the same channel.
static bool has_posted_its_side(const rk_job_record *job, int rank, const rk_posted *wait) {
    RK_EACH(posted, job->ranks[rank].ledger)
        if (rk_is_side_or_later(wait->entry, wait->rank, posted->entry))
            return !posted->notes || !posted->notes->is_behind_wait;
    return false;
}

static bool is_in_a_thread(const rk_posted *posted) {
    return posted && posted->notes && posted->notes->thread[0];
}

// A thread's call is usually met by a thread of the peer's, which may be at work though the peer's
// main thread waits.
static bool may_be_met_by_a_thread(const job_waits *waits, const rk_posted *wait, int peer) {
    return peer != RK_NOBODY && is_in_a_thread(wait) && waits->job->ranks[peer].has_threads &&
           !is_in_a_thread(waits->ranks[peer].waits_in);
}

// RK_NOBODY if all have come to the operation, which then is a mismatch or, without a queue, slow.
static int first_missing(const job_waits *waits, const rk_posted *wait) {
    const rk_job_record *job = waits->job;
    int peer = wait->entry->signature.peer;
    if (rk_is_from_anyone(wait))
        return RK_NOBODY; // until all the other waits are known
    if (!rk_is_collective(wait->entry->signature.op))
        return job->traits.has_no_queue && has_posted_its_side(job, peer, wait) ? RK_NOBODY : peer;
    const rk_group_record *group = rk_record_group(job, wait->entry->group);
    int busy = RK_NOBODY;
    for (int i = 0; i < group->size; i++) {
        int member = group->members[i];
        if (job->traits.has_no_queue ? has_posted_its_side(job, member, wait)
                                     : is_same_collective(wait, waits->ranks[member].waits_in))
            continue;
        if (job->ranks[member].exit || !job->traits.has_no_queue)
            return member;
        busy = member; // which may yet come
    }
    return busy;
}

// All who wait in one collective wait for the same member, so one search serves them all.
static void resolve(job_waits *waits, int rank) {
    const rk_posted *wait = waits->ranks[rank].waits_in;
    int missing = wait ? first_missing(waits, wait) : RK_NOBODY;
    if (may_be_met_by_a_thread(waits, wait, missing))
        missing = RK_NOBODY;
    waits->graph[rank].waits_for = missing;
    if (!wait || !rk_is_collective(wait->entry->signature.op))
        return;
    const rk_group_record *group = rk_record_group(waits->job, wait->entry->group);
    for (int i = 0; i < group->size; i++) {
        int member = group->members[i];
        if (is_same_collective(wait, waits->ranks[member].waits_in)) {
            waits->graph[member].waits_for = missing;
            waits->ranks[member].is_resolved = true;
        }
    }
}

static bool has_a_message_for(const rk_job_record *job, int sender, const rk_posted *wait) {
    for (int i = job->ranks[sender].ledger.count - 1; i >= 0; i--) {
        const rk_posted *send = &job->ranks[sender].ledger.items[i];
        if (send->entry->group == wait->entry->group && send->entry->signature.op == RK_SEND &&
            send->entry->signature.peer == wait->rank)
            return !has_posted_its_side(job, wait->rank, send);
    }
    return false;
}

// A receive from any source waits for all the others at once. This gives one of them, if possible
// one that waits too, and RK_NOBODY if any may yet send.
static int stuck_sender(const job_waits *waits, const rk_posted *wait) {
    const rk_group_record *group = rk_record_group(waits->job, wait->entry->group);
    int sender = RK_NOBODY;
    for (int i = 0; i < group->size; i++) {
        int member = group->members[i];
        if (member == wait->rank)
            continue;
        if (!waits->ranks[member].is_stuck || waits->job->ranks[member].has_threads ||
            has_a_message_for(waits->job, member, wait))
            return RK_NOBODY;
        if (sender == RK_NOBODY || !waits->ranks[sender].waits_in)
            sender = member;
    }
    return sender;
}

// Takes every rank for stuck that waits or has ended, and then frees those that wait for a free
// one.
static void resolve_receives_from_anyone(job_waits *waits) {
    const rk_job_record *job = waits->job;
    bool has_changed = false;
    for (int rank = 0; rank < job->world_size; rank++) {
        waiter *own = &waits->ranks[rank];
        const rk_exit_event *exit = job->ranks[rank].exit;
        own->is_stuck = own->waits_in || (exit && exit->status == RK_OK);
        has_changed = has_changed || (own->waits_in && rk_is_from_anyone(own->waits_in));
    }
    while (has_changed) {
        has_changed = false;
        for (int rank = 0; rank < job->world_size; rank++) {
            waiter *own = &waits->ranks[rank];
            if (!own->waits_in || !own->is_stuck)
                continue;
            if (rk_is_from_anyone(own->waits_in))
                waits->graph[rank].waits_for = stuck_sender(waits, own->waits_in);
            int missing = waits->graph[rank].waits_for;
            own->is_stuck = missing != RK_NOBODY && waits->ranks[missing].is_stuck;
            has_changed = has_changed || !own->is_stuck;
        }
    }
}

static void mark_cycle(job_waits *waits, int member) {
    int lowest = member;
    for (int rank = waits->graph[member].waits_for; rank != member;
         rank = waits->graph[rank].waits_for)
        lowest = rank < lowest ? rank : lowest;
    waits->ranks[lowest].opens_cycle = true;
}

// The finding takes its group and number from its first rank.
static void say_wait(rk_finding *finding, const void *user, int rank) {
    const job_waits *waits = user;
    const rk_posted *wait = waits->ranks[rank].waits_in;
    const rk_ledger_entry *entry = wait->entry;
    const char *group = rk_record_group(waits->job, entry->group)->about->name;
    if (rank == finding->ranks[0]) {
        rk_text_copy(finding->group, sizeof finding->group, group);
        finding->sequence = entry->sequence;
    }
    rk_finding_say(finding, " in %s%s on group %s%s", rk_signature_op(&entry->signature),
                   rk_is_from_anyone(wait) ? " from any rank" : "", group, rk_remark_on(wait).text);
    if (waits->job->traits.has_user_call_sites && entry->location[0])
        rk_finding_say(finding, " at %s", entry->location);
}

static void report_cycle(const job_waits *waits, int start, rk_finding *finding) {
    int step = waits->ranks[start].waits_in->step;
    for (int rank = waits->graph[start].waits_for; rank != start;
         rank = waits->graph[rank].waits_for)
        if (waits->ranks[rank].waits_in->step < step)
            step = waits->ranks[rank].waits_in->step;
    if (!rk_finding_claim(finding, RK_DEADLOCK, step))
        return;
    rk_describe_cycle(finding, waits->graph, start, say_wait, waits);
    for (int i = 0; i < finding->rank_count; i++)
        rk_finding_add_location(finding, waits->ranks[finding->ranks[i]].waits_in->entry->location);
}

// A wait for a rank that failed is only a consequence of that failure.
static void check_wait_for_ended_rank(const job_waits *waits, int rank, rk_finding *finding) {
    const rk_posted *wait = waits->ranks[rank].waits_in;
    int missing = waits->graph[rank].waits_for;
    if (!wait || missing == RK_NOBODY || (wait->notes && wait->notes->is_optional))
        return;
    const rk_exit_event *exit = waits->job->ranks[missing].exit;
    if (!exit || exit->status != RK_OK || !rk_finding_claim(finding, RK_DEADLOCK, wait->step))
        return;
    rk_finding_add_rank(finding, rank);
    rk_finding_add_rank(finding, missing);
    rk_finding_add_location(finding, wait->entry->location);
    rk_finding_say(finding, "rank %d waits for rank %d", rank, missing);
    say_wait(finding, waits, rank);
    rk_finding_say(finding, ", but rank %d has ended", missing);
}

static void check_waits(job_waits *waits, rk_finding *finding) {
    const rk_job_record *job = waits->job;
    for (int rank = 0; rank < job->world_size; rank++)
        if (job->ranks[rank].exit && job->ranks[rank].exit->status == RK_ABORTED)
            waits->ranks[rank].waits_in = rk_record_pending(job, rank);
    for (int rank = 0; rank < job->world_size; rank++)
        if (!waits->ranks[rank].is_resolved)
            resolve(waits, rank);
    resolve_receives_from_anyone(waits);
    // By the time that this comes to a cycle's lowest rank, a walk has found the cycle.
    for (int rank = 0; rank < job->world_size; rank++) {
        int member = rk_walk_to_cycle(waits->graph, rank);
        if (member != RK_NOBODY)
            mark_cycle(waits, member);
        if (waits->ranks[rank].opens_cycle)
            report_cycle(waits, rank, finding);
        check_wait_for_ended_rank(waits, rank, finding);
    }
}

rk_status rk_check_deadlock(const rk_job_record *job, rk_finding *finding, rk_error *error) {
    job_waits waits = {job, calloc(job->world_size + 1, sizeof(waiter)),
                       calloc(job->world_size + 1, sizeof(rk_wait_node))};
    bool has_memory = waits.ranks && waits.graph;
    if (has_memory)
        check_waits(&waits, finding);
    free(waits.ranks);
    free(waits.graph);
    return has_memory ? RK_OK : rk_error_no_memory(error);
}
