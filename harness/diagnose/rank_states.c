#include "harness/diagnose/rank_states.h"

bool rk_is_next(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry) {
    return entry->progress < RK_OVER && rk_own_channel(index, rank, entry)->open == entry;
}

// The host runs ahead of the GPU, so to have posted is not to have come. Lone messages have a
// stream for each peer, and count as held up by another stream only where the recorded starts show
// it.
bool rk_is_held_up(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry) {
    const rk_snapshot_entry *head = index->facts[rank].head;
    if (!head || entry == head || entry->progress != RK_QUEUED ||
        !rk_entry_group(index, entry)->is_ordered || (entry->batch && entry->batch == head->batch))
        return false;
    bool lone = rk_is_message(index->snapshot, entry) && !entry->batch;
    bool head_lone = rk_is_message(index->snapshot, head) && !head->batch;
    return head->progress == RK_STARTED || (!lone && !head_lone) ||
           (lone && head_lone && entry->group == head->group && entry->peer == head->peer);
}

// It may well be waiting in a last message that was issued and cannot be paired.
static bool is_untold(const rk_snapshot_index *index, int rank) {
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[rank];
    if (own->entries.count == 0)
        return false;
    const rk_snapshot_entry *last = &own->entries.items[own->entries.count - 1];
    return last->progress == RK_ISSUED && rk_is_message(index->snapshot, last) &&
           !rk_own_channel(index, rank, last)->is_paired;
}

static void find_head(rk_snapshot_index *index, int rank) {
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[rank];
    rk_rank_facts *facts = &index->facts[rank];
    RK_EACH(entry, own->entries)
        if (!facts->head && rk_is_next(index, rank, entry))
            facts->head = entry;
    if (facts->failure)
        facts->state = RK_FAILED;
    else if (facts->head)
        facts->state = RK_OPEN;
    else if (own->source != RK_NO_SOURCE)
        facts->state = is_untold(index, rank) ? RK_UNTOLD : RK_IDLE;
}

// Says whether there was any.
static bool mark_outdated(rk_snapshot_index *index, int group) {
    bool has_any = false;
    RK_EACH(member, index->snapshot->groups.items[group].members) {
        const rk_snapshot_rank *own = &index->snapshot->ranks.items[*member];
        const rk_rank_channel *channel = rk_collective_channel(index, *member, group);
        if (own->source == RK_FROM_DUMP && (channel || !own->wrapped) &&
            !index->facts[*member].failure &&
            (channel ? channel->called : 0) < index->progress[group].reached) {
            index->facts[*member].state = RK_OUTDATED;
            has_any = true;
        }
    }
    return has_any;
}

// How many of the collectives that a rank holds open in a group another member has finished. It is
// 0 if something may be holding them up, which nothing can once one that needed everybody has been
// finished, or once all the others have finished the rank's very first.
static int64_t lag_in(const rk_snapshot_index *index, int rank, int group) {
    const rk_rank_channel *channel = rk_collective_channel(index, rank, group);
    const rk_group_progress *progress = &index->progress[group];
    const rk_snapshot_group *own = &index->snapshot->groups.items[group];
    const rk_snapshot_entry *open = channel ? channel->open : NULL;
    if (!own->is_ordered || own->is_misnumbered || !open || open->progress == RK_ISSUED ||
        channel->called < progress->finished)
        return 0;
    bool is_free =
        open->sequence <= progress->reached ||
        (open == index->facts[rank].head && open->sequence <= progress->finished_by_rest);
    return is_free ? progress->finished - open->sequence + 1 : 0;
}

static void mark_stopped(rk_rank_facts *facts, const rk_snapshot_entry *entry, int64_t lag) {
    facts->state = RK_STOPPED;
    facts->in = entry;
    facts->lag = lag;
}

// A mismatch can let one side finish a collective, but no second one.
static void stop_if_far_behind(rk_snapshot_index *index, int rank) {
    const rk_snapshot_entry *first = NULL;
    RK_EACH(entry, index->snapshot->ranks.items[rank].entries) {
        bool counts = rk_is_next(index, rank, entry) && !rk_is_message(index->snapshot, entry);
        int64_t lag = counts ? lag_in(index, rank, entry->group) : 0;
        if (lag > 1 || (lag == 1 && first)) {
            first = first ? first : entry;
            mark_stopped(&index->facts[rank], first, lag_in(index, rank, first->group));
            return;
        }
        first = lag == 1 ? entry : first;
    }
}

// So ranks that are one behind stand out only if they are no more than those that are past, and
// none of them is known to have stopped and kept the others from finishing. In a job of two ranks,
// that is also what any two moments look like.
static void stop_few_that_lag(rk_snapshot_index *index, int group) {
    const rk_snapshot_group *own = &index->snapshot->groups.items[group];
    int behind = 0;
    int past = 0;
    RK_EACH(member, own->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, group);
        bool lags = lag_in(index, *member, group) > 0;
        if (lags && index->facts[*member].state != RK_OPEN)
            return;
        behind += lags;
        past += channel && channel->finished == index->progress[group].finished;
    }
    if (behind == 0 || behind > past || index->snapshot->ranks.count <= 2)
        return;
    RK_EACH(member, own->members)
        if (lag_in(index, *member, group) > 0)
            mark_stopped(&index->facts[*member], rk_collective_channel(index, *member, group)->open,
                         1);
}

// A message that is first in its rank's queue ends as soon as its other side has.
static void stop_if_message_is_over(rk_snapshot_index *index, int rank) {
    const rk_snapshot_entry *head = index->facts[rank].head;
    if (head->batch || head->progress == RK_ISSUED || !rk_is_message(index->snapshot, head) ||
        !rk_can_pair_messages(index->snapshot, rank, head->peer))
        return;
    const rk_rank_channel *other = rk_peer_channel(index, rank, head, head->peer);
    if (other && other->last->progress != RK_ISSUED &&
        (other->open ? other->open_index : other->count) >
            rk_own_channel(index, rank, head)->open_index)
        mark_stopped(&index->facts[rank], head, 1);
}

// Starts are recorded for all ranks or for none.
static void stop_if_never_started(rk_snapshot_index *index, rk_rank_facts *facts) {
    const rk_snapshot_entry *head = facts->head;
    if (head->progress == RK_QUEUED && !rk_is_message(index->snapshot, head) &&
        !rk_entry_group(index, head)->is_misnumbered &&
        head->sequence == index->progress[head->group].started)
        mark_stopped(facts, head, 0);
}

void rk_find_rank_states(rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        find_head(index, rank);
    bool was_running = false; // between the dumps, so that one which lags may only be earlier
    for (int group = 0; group < snapshot->groups.count; group++)
        was_running |= !snapshot->groups.items[group].is_misnumbered && mark_outdated(index, group);
    if (was_running)
        return;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (index->facts[rank].state == RK_OPEN)
            stop_if_far_behind(index, rank);
    for (int group = 0; group < snapshot->groups.count; group++)
        stop_few_that_lag(index, group);
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (index->facts[rank].state == RK_OPEN)
            stop_if_message_is_over(index, rank);
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (index->facts[rank].state == RK_OPEN &&
            snapshot->ranks.items[rank].source == RK_FROM_DUMP)
            stop_if_never_started(index, &index->facts[rank]);
}
