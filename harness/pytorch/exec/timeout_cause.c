#include "harness/pytorch/exec/timeout_cause.h"

static const rk_logged_entry *in_flight(const rk_rank_log *rank, rk_ticket ticket) {
    const rk_logged_entry *logged = rk_rank_log_entry(rank, ticket);
    return logged && logged->end == 0 && !rank->has_exited ? logged : NULL;
}

static bool is_waiting(const rk_rank_log *rank) {
    for (int i = 0; i < rank->other_wait_count; i++) {
        const rk_other_wait *wait = &rank->other_waits[i];
        if (wait->is_main && (!wait->ticket || in_flight(rank, wait->ticket)))
            return true;
    }
    return in_flight(rank, rank->awaited);
}

static bool waits_in_other_side(const rk_job_log *log, int peer, int rank,
                                const rk_ledger_entry *entry) {
    if (peer < 0 || peer >= log->world_size)
        return false;
    const rk_logged_entry *logged = in_flight(&log->ranks[peer], log->ranks[peer].awaited);
    if (!logged || logged->entry.group != entry->group || logged->entry.sequence != entry->sequence)
        return false;
    const rk_signature *side = &logged->entry.signature;
    if (rk_is_collective(entry->signature.op))
        return rk_is_collective(side->op);
    return side->op == (entry->signature.op == RK_SEND ? RK_RECEIVE : RK_SEND) &&
           side->peer == rank;
}

// An earlier operation that is still in flight may be what holds it up.
static bool has_earlier_in_flight(const rk_rank_log *rank, const rk_ledger_entry *entry) {
    RK_EACH(logged, rank->ledger)
        if (logged->end == 0 && logged->entry.batch < entry->batch &&
            logged->entry.group == entry->group && rk_is_collective(logged->entry.signature.op))
            return true;
    return false;
}

static bool gets_no_data(const rk_job_log *log, int rank) {
    const rk_rank_log *own = &log->ranks[rank];
    const rk_logged_entry *logged = in_flight(own, own->awaited);
    if (!logged || has_earlier_in_flight(own, &logged->entry))
        return false;
    const rk_ledger_entry *entry = &logged->entry;
    if (!rk_is_collective(entry->signature.op))
        return waits_in_other_side(log, entry->signature.peer, rank, entry);
    RK_EACH(group, own->groups) {
        if (group->about.id != entry->group)
            continue;
        for (int i = 0; i < group->size; i++)
            if (!waits_in_other_side(log, group->members[i], rank, entry))
                return false;
        return group->size > 1;
    }
    return false;
}

rk_interruption rk_cause_of_timeout(const rk_job_log *log) {
    int waiting = -1;
    for (int rank = 0; rank < log->world_size; rank++) {
        const rk_rank_log *own = &log->ranks[rank];
        if (own->has_exited || own->is_paused)
            continue;
        if (!is_waiting(own))
            return (rk_interruption){.how = RK_RAN_OUT_OF_TIME, .rank = rank};
        waiting = waiting < 0 ? rank : waiting;
    }
    for (int rank = 0; rank < log->world_size; rank++)
        if (gets_no_data(log, rank))
            return (rk_interruption){.how = RK_GOT_NO_DATA, .rank = rank};
    return waiting < 0 ? (rk_interruption){.how = RK_RAN_OUT_OF_TIME}
                       : (rk_interruption){.how = RK_WAS_LEFT_WAITING, .rank = waiting};
}
