#include "harness/diagnose/waits.h"

#include <stdlib.h>

#include "harness/diagnose/rank_states.h"

typedef enum { CAME, PERHAPS_ABSENT, ABSENT } attendance;

// `open` is the rank's side, and the first of its channel that is not over.
static attendance attendance_in(const rk_snapshot_index *index, int rank,
                                const rk_snapshot_entry *open) {
    return index->facts[rank].state >= RK_STOPPED || rk_is_held_up(index, rank, open) ? ABSENT
                                                                                      : CAME;
}

static attendance in_collective(const rk_snapshot_index *index, const rk_snapshot_entry *entry,
                                int member) {
    const rk_rank_channel *channel = rk_collective_channel(index, member, entry->group);
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[member];
    // A group with messages has no counters, so one that is busy elsewhere may have finished this.
    bool may_be_past = own->has_only_open && rk_entry_group(index, entry)->has_messages &&
                       index->facts[member].head;
    if (!channel)
        return own->source == RK_FROM_DUMP && !may_be_past ? ABSENT : PERHAPS_ABSENT;
    const rk_snapshot_entry *open = channel->open;
    if (open && open->sequence < entry->sequence && rk_entry_group(index, entry)->is_ordered)
        return ABSENT;
    if (channel->called < entry->sequence)
        return channel->is_whole ? ABSENT : PERHAPS_ABSENT;
    return open && open->sequence == entry->sequence ? attendance_in(index, member, open) : CAME;
}

static attendance in_message(const rk_snapshot_index *index, int rank,
                             const rk_snapshot_entry *entry) {
    int peer = entry->peer;
    const rk_rank_channel *channel = rk_peer_channel(index, rank, entry, peer);
    if (index->snapshot->ranks.items[peer].source != RK_FROM_DUMP)
        return channel && channel->open ? CAME : PERHAPS_ABSENT;
    if (!channel || entry->progress == RK_ISSUED) // which is open only if it is unanswered
        return ABSENT;
    if (rk_can_pair_messages(index->snapshot, rank, peer)) {
        int position = rk_own_channel(index, rank, entry)->open_index;
        // A batch stays open as a whole, though the peer may have taken its first messages.
        int taken = channel->open ? channel->open_index : channel->count;
        if (taken > position && taken < rk_own_channel(index, rank, entry)->batch_end)
            position = taken;
        if (channel->count <= position)
            return ABSENT;
        if (!channel->open || channel->open_index != position)
            return channel->open && index->facts[peer].state >= RK_STOPPED ? ABSENT : CAME;
    } else if (!channel->open) {
        // The count is lost. The peer's last may be this one's other side, in a later dump.
        if (channel->last->progress == RK_ISSUED)
            return PERHAPS_ABSENT;
        bool is_later = channel->last->created > entry->created;
        return is_later && !index->snapshot->ranks.items[peer].has_only_open ? CAME : ABSENT;
    }
    attendance seen = attendance_in(index, peer, channel->open);
    // A lone message starts after the work that its rank has waited for, which is not recorded.
    return seen == CAME && channel->open->progress == RK_QUEUED && !channel->open->batch &&
                   channel->open != index->facts[peer].head
               ? PERHAPS_ABSENT
               : seen;
}

static bool add_if_absent(rk_blocked_call *wait, int number, int rank, attendance seen) {
    return seen == CAME ||
           RK_PUSH(&wait->absent,
                   (rk_party){.rank = rank, .wait = number, .is_certain = seen == ABSENT});
}

static int by_rank(const void *left, const void *right) {
    return RK_COMPARE(((const rk_party *)left)->rank, ((const rk_party *)right)->rank);
}

static bool list_absent(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry,
                        int number, rk_blocked_call *wait) {
    if (rk_is_message(index->snapshot, entry))
        return entry->peer < 0 ||
               add_if_absent(wait, number, entry->peer, in_message(index, rank, entry));
    RK_EACH(member, rk_entry_group(index, entry)->members)
        if (wait->absent.count < index->snapshot->ranks.count &&
            !add_if_absent(wait, number, *member, in_collective(index, entry, *member)))
            return false;
    if (wait->absent.count > 1)
        qsort(wait->absent.items, wait->absent.count, sizeof(rk_party), by_rank);
    return true;
}

// Where members are inferred, one that never used the group is unknown until some collective has
// needed them all, and one without a dump stays unknown.
static bool may_lack_unknown_member(const rk_snapshot_index *index,
                                    const rk_snapshot_entry *entry) {
    if (rk_is_message(index->snapshot, entry))
        return entry->peer < 0 && rk_entry_group(index, entry)->is_inferred;
    return rk_entry_group(index, entry)->is_inferred &&
           (!index->progress[entry->group].reached || index->diagnosis->missing.count > 0);
}

// A member that has finished it shows that those without a dump were there.
static bool has_finished_somewhere(const rk_snapshot_index *index, const rk_snapshot_entry *entry) {
    if (rk_is_message(index->snapshot, entry) || entry->progress == RK_ISSUED)
        return false;
    RK_EACH(member, rk_entry_group(index, entry)->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, entry->group);
        if (channel && (channel->open ? channel->open->sequence > entry->sequence
                                      : channel->finished >= entry->sequence ||
                                            (channel->last && channel->last->progress >= RK_OVER &&
                                             channel->last->sequence >= entry->sequence)))
            return true;
    }
    return false;
}

static bool lacks_somebody(const rk_snapshot_index *index, const rk_snapshot_entry *entry,
                           const rk_blocked_call *wait) {
    bool was_reached = !rk_is_message(index->snapshot, entry) &&
                       entry->sequence <= index->progress[entry->group].reached;
    RK_EACH(party, wait->absent)
        if (index->facts[party->rank].state >= RK_STOPPED || (party->is_certain && !was_reached))
            return true;
    return !was_reached && (wait->absent.count > 0 || may_lack_unknown_member(index, entry)) &&
           !has_finished_somewhere(index, entry);
}

enum { NO_WAIT = -1 };

// The collectives that have been looked at.
typedef struct {
    rk_interned keys;       // a group and a number
    RK_ARRAY(int) numbers;  // the wait of each, or NO_WAIT
    unsigned char *checked; // [groups] how many
} collectives;

static bool add_wait(rk_waits *waits, int rank, const rk_snapshot_entry *entry, int *number) {
    rk_blocked_call wait = {0};
    bool sound = list_absent(waits->index, rank, entry, waits->all.count, &wait);
    *number = sound && lacks_somebody(waits->index, entry, &wait) ? waits->all.count : NO_WAIT;
    if (*number == NO_WAIT || !RK_PUSH(&waits->all, wait)) {
        free(wait.absent.items);
        return sound && *number == NO_WAIT;
    }
    RK_EACH(party, wait.absent)
        if (!RK_PUSH(&waits->of_rank[party->rank].absent_from, *party))
            return false;
    return true;
}

static bool find_wait(rk_waits *waits, collectives *seen, int rank, const rk_snapshot_entry *entry,
                      int *number) {
    // Each costs a walk over the members, and the ranks of a stopped job are in one or two.
    enum { MOST_PER_GROUP = 16 };
    if (rk_is_message(waits->index->snapshot, entry))
        return add_wait(waits, rank, entry, number);
    const int64_t key[] = {entry->group, entry->sequence};
    int known = rk_interned_find(&seen->keys, key);
    *number = known >= 0 && known < seen->numbers.count ? seen->numbers.items[known] : NO_WAIT;
    if (known >= 0 || seen->checked[entry->group] == MOST_PER_GROUP ||
        rk_entry_group(waits->index, entry)->is_misnumbered)
        return true;
    seen->checked[entry->group]++;
    return add_wait(waits, rank, entry, number) && rk_intern(&seen->keys, key) >= 0 &&
           RK_PUSH(&seen->numbers, *number);
}

static bool add_rank(rk_waits *waits, collectives *seen, int rank) {
    rk_snapshot_index *index = waits->index;
    rk_rank_facts *facts = &index->facts[rank];
    RK_EACH(entry, index->snapshot->ranks.items[rank].entries) {
        int number = NO_WAIT;
        if (rk_is_next(index, rank, entry) && !rk_is_held_up(index, rank, entry) &&
            !find_wait(waits, seen, rank, entry, &number))
            return false;
        if (number == NO_WAIT)
            continue;
        rk_party party = {.rank = rank, .wait = number, .entry = entry};
        if (!RK_PUSH(&waits->all.items[number].waiting, party) ||
            !RK_PUSH(&waits->of_rank[rank].waiting_in, party))
            return false;
        if (facts->state != RK_WAITING) {
            facts->state = RK_WAITING;
            facts->in = entry;
            facts->wait = number;
        }
    }
    return true;
}

bool rk_find_waits(rk_snapshot_index *index, rk_waits *waits) {
    int world = index->snapshot->ranks.count;
    *waits = (rk_waits){.index = index, .of_rank = calloc(world + 1, sizeof(rk_rank_waits))};
    collectives seen = {.keys.key_size = 2 * sizeof(int64_t),
                        .checked = calloc(index->snapshot->groups.count + 1, 1)};
    bool sound = waits->of_rank && seen.checked;
    for (int rank = 0; sound && rank < world; rank++)
        sound = index->facts[rank].state != RK_OPEN || add_rank(waits, &seen, rank);
    rk_interned_close(&seen.keys);
    free(seen.numbers.items);
    free(seen.checked);
    return sound;
}

void rk_waits_close(rk_waits *waits) {
    RK_EACH(wait, waits->all) {
        free(wait->waiting.items);
        free(wait->absent.items);
    }
    for (int rank = 0; waits->of_rank && rank < waits->index->snapshot->ranks.count; rank++) {
        free(waits->of_rank[rank].waiting_in.items);
        free(waits->of_rank[rank].absent_from.items);
    }
    free(waits->all.items);
    free(waits->of_rank);
}

rk_label rk_parties_label(const rk_parties *parties) {
    rk_rank_list list = {0};
    RK_EACH(party, *parties)
        rk_rank_list_add(&list, party->rank);
    return rk_rank_list_label(&list);
}
