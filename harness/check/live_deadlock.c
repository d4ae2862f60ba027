#include "harness/check/live_deadlock.h"

bool rk_is_waiting(const rk_job_record *job, int rank) {
    const rk_posted *pending = job->ranks[rank].exit ? NULL : rk_record_pending(job, rank);
    return pending && pending->entry->batch == job->ranks[rank].awaited;
}

static bool is_counterpart(const rk_posted *ours, const rk_posted *theirs) {
    const rk_ledger_entry *a = ours->entry;
    const rk_ledger_entry *b = theirs->entry;
    if (a->group != b->group || a->sequence != b->sequence)
        return false;
    if (rk_is_collective(a->signature.op))
        return rk_is_collective(b->signature.op);
    return b->signature.op == (a->signature.op == RK_SEND ? RK_RECEIVE : RK_SEND) &&
           b->signature.peer == ours->rank;
}

// The side of the operation that `rank` has done or is doing, or NULL.
static const rk_posted *side_taken(const rk_job_record *job, int rank, const rk_posted *wanted) {
    const rk_rank_record *record = &job->ranks[rank];
    for (int i = record->ledger.count - 1; i >= 0; i--) {
        const rk_posted *side = &record->ledger.items[i];
        if (!is_counterpart(wanted, side))
            continue;
        bool agrees = !rk_signature_conflict(&wanted->entry->signature, &side->entry->signature);
        bool has_come = side->ended || (!record->exit && side->entry->batch == record->awaited);
        return agrees && has_come ? side : NULL;
    }
    return NULL;
}

static bool can_end(const rk_job_record *job, const rk_posted *posted, int64_t eager) {
    const rk_signature *signature = &posted->entry->signature;
    int64_t bytes = rk_shape_count(signature->shape) * (int64_t)rk_dtype_size(signature->dtype);
    if (!rk_is_collective(signature->op))
        return (signature->op == RK_SEND && rk_is_eager(bytes, eager)) ||
               side_taken(job, signature->peer, posted);
    const rk_group_record *group = rk_record_group(job, posted->entry->group);
    uint64_t checksum = 0;
    for (int i = 0; i < group->size; i++) {
        const rk_posted *side = side_taken(job, group->members[i], posted);
        if (!side)
            return false;
        checksum += rk_splits_checksum(side->splits);
    }
    return checksum == 0;
}

bool rk_is_deadlocked(const rk_job_record *job, int64_t eager) {
    int waiting = 0;
    for (int rank = 0; rank < job->world_size; rank++) {
        // The others cannot even end without a rank that was killed.
        bool is_stuck = rk_is_waiting(job, rank) || rk_was_killed(job, rank);
        if (!job->ranks[rank].exit && !is_stuck)
            return false;
        waiting += is_stuck;
    }
    for (const rk_rank_record *rank = job->ranks; rank < job->ranks + job->world_size; rank++)
        RK_EACH(posted, rank->ledger)
            if (!rank->exit && !posted->ended && posted->entry->batch == rank->awaited &&
                can_end(job, posted, eager))
                return false;
    return waiting > 0;
}
