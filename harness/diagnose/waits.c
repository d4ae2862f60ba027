#include "harness/diagnose/waits.h"

static const rk_snapshot_group *group_of(const rk_survey *survey, const rk_snapshot_entry *entry) {
    return &survey->snapshot->groups.items[entry->group];
}

static bool is_open(const rk_survey *survey, int rank, const rk_snapshot_entry *entry) {
    return entry->progress < RK_OVER && rk_own_lane(survey, rank, entry)->open == entry;
}

// Whether an entry cannot start before its rank's first has ended. The host runs ahead of the GPU,
// so to have posted is not to have come. Lone messages have a stream for each peer, and count as
// held up by another stream only where the recorded starts show it.
static bool is_held_up(const rk_survey *survey, const rk_snapshot_entry *head,
                       const rk_snapshot_entry *entry) {
    if (!head || entry == head || entry->progress != RK_QUEUED ||
        !group_of(survey, entry)->is_ordered || (entry->batch && entry->batch == head->batch))
        return false;
    bool lone = rk_is_message(survey->snapshot, entry) && !entry->batch;
    bool head_lone = rk_is_message(survey->snapshot, head) && !head->batch;
    return head->progress == RK_STARTED || (!lone && !head_lone) ||
           (lone && head_lone && entry->group == head->group && entry->peer == head->peer);
}

static bool has_come(const rk_survey *survey, const rk_rank_wait *waits, int rank,
                     const rk_snapshot_entry *entry, int other) {
    const rk_snapshot *snapshot = survey->snapshot;
    const rk_lane *lane = rk_facing_lane(survey, rank, entry, other);
    if (!lane)
        return false;
    bool is_next; // the other's side is the first that it has open
    if (!rk_is_message(snapshot, entry)) {
        if (lane->last->sequence < entry->sequence)
            return false;
        is_next = lane->open && lane->open->sequence == entry->sequence;
    } else if (!snapshot->ranks.items[rank].wrapped && !snapshot->ranks.items[other].wrapped) {
        int index = rk_own_lane(survey, rank, entry)->open_index;
        if (lane->count <= index)
            return false;
        is_next = lane->open && lane->open_index == index;
    } else {
        // The count is lost. The peer's last may be this one's other side, in a later dump.
        if (!lane->open)
            return lane->last->created > entry->created;
        is_next = true;
    }
    return !is_next || !is_held_up(survey, waits[other].head, lane->open);
}

int rk_list_absent(rk_survey *survey, const rk_rank_wait *waits, int rank,
                   const rk_snapshot_entry *entry) {
    int count = 0;
    if (rk_is_message(survey->snapshot, entry)) {
        if (entry->peer >= 0 && !has_come(survey, waits, rank, entry, entry->peer))
            survey->ranks[count++] = entry->peer;
        return count;
    }
    RK_EACH(member, group_of(survey, entry)->members)
        if (count < survey->snapshot->ranks.count && !has_come(survey, waits, rank, entry, *member))
            survey->ranks[count++] = *member;
    return count;
}

// Where members are inferred, one that never used the group is unknown until some collective has
// needed them all, and one without a dump stays unknown.
static bool may_lack_a_stranger(const rk_survey *survey, const rk_snapshot_entry *entry) {
    if (rk_is_message(survey->snapshot, entry))
        return entry->peer < 0 && group_of(survey, entry)->is_inferred;
    return group_of(survey, entry)->is_inferred &&
           (!survey->reached[entry->group] || survey->diagnosis->missing.count > 0);
}

// A member that has finished it shows that those without a dump were there.
static bool has_finished_somewhere(const rk_survey *survey, const rk_snapshot_entry *entry) {
    if (rk_is_message(survey->snapshot, entry))
        return false;
    RK_EACH(member, group_of(survey, entry)->members) {
        const rk_lane *lane = rk_collective_lane(survey, *member, entry->group);
        if (lane && (lane->open ? lane->open->sequence > entry->sequence
                                : lane->last->sequence >= entry->sequence))
            return true;
    }
    return false;
}

static bool lacks_somebody(rk_survey *survey, const rk_rank_wait *waits, int rank,
                           const rk_snapshot_entry *entry) {
    if (!rk_is_message(survey->snapshot, entry) &&
        (entry->sequence <= survey->reached[entry->group] ||
         group_of(survey, entry)->is_misnumbered))
        return false;
    int absent = rk_list_absent(survey, waits, rank, entry);
    for (int i = 0; i < absent; i++)
        if (waits[survey->ranks[i]].standing != RK_UNDUMPED)
            return true;
    return (absent > 0 || may_lack_a_stranger(survey, entry)) &&
           !has_finished_somewhere(survey, entry);
}

static void mark_outdated(const rk_survey *survey, rk_rank_wait *waits) {
    const rk_snapshot *snapshot = survey->snapshot;
    for (int group = 0; group < snapshot->groups.count; group++)
        RK_EACH(member, snapshot->groups.items[group].members) {
            const rk_snapshot_rank *dump = &snapshot->ranks.items[*member];
            const rk_lane *lane = rk_collective_lane(survey, *member, group);
            if (dump->present && (lane || !dump->wrapped) &&
                !snapshot->groups.items[group].is_misnumbered &&
                (lane ? lane->last->sequence : 0) < survey->reached[group])
                waits[*member].standing = RK_OUTDATED;
        }
}

void rk_find_waits(rk_survey *survey, rk_rank_wait *waits) {
    const rk_snapshot *snapshot = survey->snapshot;
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        rk_rank_wait *wait = &waits[rank];
        *wait =
            (rk_rank_wait){.standing = snapshot->ranks.items[rank].present ? RK_IDLE : RK_UNDUMPED};
        RK_EACH(entry, snapshot->ranks.items[rank].entries)
            if (!wait->head && is_open(survey, rank, entry))
                *wait = (rk_rank_wait){.standing = RK_MOVING, .head = entry};
    }
    mark_outdated(survey, waits);
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        rk_rank_wait *wait = &waits[rank];
        RK_EACH(entry, snapshot->ranks.items[rank].entries)
            if (wait->standing == RK_MOVING && is_open(survey, rank, entry) &&
                !is_held_up(survey, wait->head, entry) &&
                lacks_somebody(survey, waits, rank, entry)) {
                wait->standing = RK_WAITING;
                wait->in = entry;
            }
    }
}
