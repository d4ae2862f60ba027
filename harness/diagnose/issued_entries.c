#include "harness/diagnose/issued_entries.h"

#include <stdlib.h>

// The last collective that none of the group's members is known to have left out.
static int64_t called_by_all(const rk_snapshot_index *index, int group) {
    int64_t least = INT64_MAX;
    RK_EACH(member, index->snapshot->groups.items[group].members) {
        const rk_snapshot_rank *own = &index->snapshot->ranks.items[*member];
        const rk_rank_channel *channel = rk_collective_channel(index, *member, group);
        int64_t called = channel ? channel->called : 0;
        if (called < least &&
            (channel ? channel->is_whole : own->source == RK_FROM_DUMP && !own->wrapped))
            least = called;
    }
    return least;
}

// A channel's messages after one collective of its rank, or -1 if that is not among the latest.
static int count_since(const rk_snapshot_index *index, int rank, const rk_rank_channel *channel,
                       int group, int64_t sequence) {
    enum { MOST_SEARCHED = 4096 };
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[rank];
    int count = 0;
    for (int i = own->entries.count - 1; i >= 0 && own->entries.count - i <= MOST_SEARCHED; i--) {
        const rk_snapshot_entry *entry = &own->entries.items[i];
        if (rk_is_message(index->snapshot, entry))
            count += rk_own_channel(index, rank, entry) == channel;
        else if (entry->group == group && entry->sequence == sequence)
            return count;
    }
    return -1;
}

// Without their beginnings, two ranks' messages are counted from the last collective of a group
// that both have called.
static bool count_surplus(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry,
                          int group, int *surplus) {
    const rk_rank_channel *own = rk_collective_channel(index, rank, group);
    const rk_rank_channel *other = rk_collective_channel(index, entry->peer, group);
    if (!own || !other)
        return false;
    int64_t shared = own->called < other->called ? own->called : other->called;
    int issued = count_since(index, rank, rk_own_channel(index, rank, entry), group, shared);
    int answers = count_since(index, entry->peer, rk_peer_channel(index, rank, entry, entry->peer),
                              group, shared);
    *surplus = issued - answers;
    return issued >= 0 && answers >= 0;
}

static int64_t last_message_number(const rk_snapshot_index *index, int rank, int group) {
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[rank];
    for (int i = own->entries.count - 1; i >= 0; i--)
        if (own->entries.items[i].group == group &&
            rk_is_message(index->snapshot, &own->entries.items[i]))
            return own->entries.items[i].sequence;
    return 0;
}

// How many more messages the entry's channel has than its peer's. False if that cannot be told.
static bool find_surplus(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry,
                         int world_group, int *surplus) {
    const rk_snapshot *snapshot = index->snapshot;
    if (entry->peer < 0 || snapshot->ranks.items[entry->peer].source != RK_FROM_DUMP)
        return false;
    const rk_rank_channel *own = rk_own_channel(index, rank, entry);
    const rk_rank_channel *other = rk_peer_channel(index, rank, entry, entry->peer);
    *surplus = own->count - (other ? other->count : 0);
    if (rk_can_pair_messages(snapshot, rank, entry->peer))
        return true;
    // In a group of two, both count every message.
    if (other && rk_entry_group(index, entry)->members.count == 2 &&
        !rk_entry_group(index, entry)->is_inferred) {
        *surplus = own->last->sequence > last_message_number(index, entry->peer, entry->group);
        return true;
    }
    return count_surplus(index, rank, entry, entry->group, surplus) ||
           (world_group >= 0 && count_surplus(index, rank, entry, world_group, surplus));
}

typedef struct {
    int passed;     // entries so far
    int unanswered; // the index of its first message without another side
    bool is_counted;
} tally;

static bool is_unanswered(rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry,
                          int world_group, tally *counts) {
    rk_rank_channel *channel = rk_own_channel(index, rank, entry);
    if (!counts->is_counted) {
        int surplus = 0;
        channel->is_paired = find_surplus(index, rank, entry, world_group, &surplus);
        counts->unanswered = channel->count - (channel->is_paired ? surplus : 0);
        counts->is_counted = true;
    }
    return counts->passed >= counts->unanswered;
}

bool rk_open_unanswered(rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    int64_t *answered = calloc(snapshot->groups.count + 1, sizeof *answered);
    tally *tallies = calloc(index->channels.count + 1, sizeof *tallies);
    bool sound = answered && tallies;
    int world_group = -1;
    for (int group = 0; sound && group < snapshot->groups.count; group++) {
        answered[group] = called_by_all(index, group);
        world_group = snapshot->groups.items[group].is_default ? group : world_group;
    }
    for (int rank = 0; sound && rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            rk_rank_channel *channel = rk_own_channel(index, rank, entry);
            tally *counts = &tallies[channel - index->channels.items];
            if (entry->progress == RK_ISSUED && (!channel->open || channel->open > entry) &&
                (rk_is_message(snapshot, entry)
                     ? is_unanswered(index, rank, entry, world_group, counts)
                     : entry->sequence > answered[entry->group] &&
                           entry->sequence > channel->finished)) {
                channel->open = entry;
                channel->open_index = counts->passed;
            }
            counts->passed++;
        }
    free(answered);
    free(tallies);
    return sound;
}
