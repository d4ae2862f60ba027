#include "harness/diagnose/rank_states.h"

static const rk_snapshot_group *group_of(const rk_snapshot_index *index,
                                         const rk_snapshot_entry *entry) {
    return &index->snapshot->groups.items[entry->group];
}

static bool is_open(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry) {
    return entry->progress < RK_OVER && rk_own_channel(index, rank, entry)->open == entry;
}

// Whether an entry cannot start before its rank's first has ended. The host runs ahead of the GPU,
// so to have posted is not to have come. Lone messages have a stream for each peer, and count as
// held up by another stream only where the recorded starts show it.
static bool is_held_up(const rk_snapshot_index *index, const rk_snapshot_entry *head,
                       const rk_snapshot_entry *entry) {
    if (!head || entry == head || entry->progress != RK_QUEUED ||
        !group_of(index, entry)->is_ordered || (entry->batch && entry->batch == head->batch))
        return false;
    bool lone = rk_is_message(index->snapshot, entry) && !entry->batch;
    bool head_lone = rk_is_message(index->snapshot, head) && !head->batch;
    return head->progress == RK_STARTED || (!lone && !head_lone) ||
           (lone && head_lone && entry->group == head->group && entry->peer == head->peer);
}

static bool has_come(const rk_snapshot_index *index, const rk_rank_wait *waits, int rank,
                     const rk_snapshot_entry *entry, int other) {
    const rk_snapshot *snapshot = index->snapshot;
    const rk_rank_channel *channel = rk_peer_channel(index, rank, entry, other);
    if (!channel)
        return false;
    bool is_next; // the other's side is the first that it has open
    if (!rk_is_message(snapshot, entry)) {
        if (channel->last->sequence < entry->sequence)
            return false;
        is_next = channel->open && channel->open->sequence == entry->sequence;
    } else if (!snapshot->ranks.items[rank].wrapped && !snapshot->ranks.items[other].wrapped) {
        int position = rk_own_channel(index, rank, entry)->open_index;
        if (channel->count <= position)
            return false;
        is_next = channel->open && channel->open_index == position;
    } else {
        // The count is lost. The peer's last may be this one's other side, in a later dump.
        if (!channel->open)
            return channel->last->created > entry->created;
        is_next = true;
    }
    return !is_next || !is_held_up(index, waits[other].head, channel->open);
}

int rk_list_absent(rk_snapshot_index *index, const rk_rank_wait *waits, int rank,
                   const rk_snapshot_entry *entry) {
    int count = 0;
    if (rk_is_message(index->snapshot, entry)) {
        if (entry->peer >= 0 && !has_come(index, waits, rank, entry, entry->peer))
            index->ranks[count++] = entry->peer;
        return count;
    }
    RK_EACH(member, group_of(index, entry)->members)
        if (count < index->snapshot->ranks.count && !has_come(index, waits, rank, entry, *member))
            index->ranks[count++] = *member;
    return count;
}

// Where members are inferred, one that never used the group is unknown until some collective has
// needed them all, and one without a dump stays unknown.
static bool may_lack_unknown_member(const rk_snapshot_index *index,
                                    const rk_snapshot_entry *entry) {
    if (rk_is_message(index->snapshot, entry))
        return entry->peer < 0 && group_of(index, entry)->is_inferred;
    return group_of(index, entry)->is_inferred &&
           (!index->reached[entry->group] || index->diagnosis->missing.count > 0);
}

// A member that has finished it shows that those without a dump were there.
static bool has_finished_somewhere(const rk_snapshot_index *index, const rk_snapshot_entry *entry) {
    if (rk_is_message(index->snapshot, entry))
        return false;
    RK_EACH(member, group_of(index, entry)->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, entry->group);
        if (channel && (channel->open ? channel->open->sequence > entry->sequence
                                      : channel->last->sequence >= entry->sequence))
            return true;
    }
    return false;
}

static bool lacks_somebody(rk_snapshot_index *index, const rk_rank_wait *waits, int rank,
                           const rk_snapshot_entry *entry) {
    if (!rk_is_message(index->snapshot, entry) &&
        (entry->sequence <= index->reached[entry->group] || group_of(index, entry)->is_misnumbered))
        return false;
    int absent = rk_list_absent(index, waits, rank, entry);
    for (int i = 0; i < absent; i++)
        if (waits[index->ranks[i]].state != RK_UNDUMPED)
            return true;
    return (absent > 0 || may_lack_unknown_member(index, entry)) &&
           !has_finished_somewhere(index, entry);
}

static void mark_outdated(const rk_snapshot_index *index, rk_rank_wait *waits) {
    const rk_snapshot *snapshot = index->snapshot;
    for (int group = 0; group < snapshot->groups.count; group++)
        RK_EACH(member, snapshot->groups.items[group].members) {
            const rk_snapshot_rank *dump = &snapshot->ranks.items[*member];
            const rk_rank_channel *channel = rk_collective_channel(index, *member, group);
            if (dump->present && (channel || !dump->wrapped) &&
                !snapshot->groups.items[group].is_misnumbered &&
                (channel ? channel->last->sequence : 0) < index->reached[group])
                waits[*member].state = RK_OUTDATED;
        }
}

void rk_find_waits(rk_snapshot_index *index, rk_rank_wait *waits) {
    const rk_snapshot *snapshot = index->snapshot;
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        rk_rank_wait *wait = &waits[rank];
        *wait =
            (rk_rank_wait){.state = snapshot->ranks.items[rank].present ? RK_IDLE : RK_UNDUMPED};
        RK_EACH(entry, snapshot->ranks.items[rank].entries)
            if (!wait->head && is_open(index, rank, entry))
                *wait = (rk_rank_wait){.state = RK_MOVING, .head = entry};
    }
    mark_outdated(index, waits);
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        rk_rank_wait *wait = &waits[rank];
        RK_EACH(entry, snapshot->ranks.items[rank].entries)
            if (wait->state == RK_MOVING && is_open(index, rank, entry) &&
                !is_held_up(index, wait->head, entry) &&
                lacks_somebody(index, waits, rank, entry)) {
                wait->state = RK_WAITING;
                wait->in = entry;
            }
    }
}
