#include "harness/diagnose/snapshot_index.h"

#include <stdlib.h>

#include "harness/diagnose/issued_entries.h"

typedef enum { COLLECTIVES, SENDS, RECEIVES } traffic;

typedef struct {
    int rank, group, peer;
    traffic kind;
} channel_key;

static channel_key key_of(const rk_snapshot_index *index, int rank,
                          const rk_snapshot_entry *entry) {
    rk_comm_op op = rk_call_of(index->snapshot, entry)->signature.op;
    traffic kind = op == RK_SEND ? SENDS : op == RK_RECEIVE ? RECEIVES : COLLECTIVES;
    return (channel_key){rank, entry->group, entry->peer, kind};
}

static rk_rank_channel *channel_at(const rk_snapshot_index *index, channel_key key) {
    int number = rk_interned_find(&index->channel_keys, &key);
    return number < 0 ? NULL : &index->channels.items[number];
}

rk_rank_channel *rk_own_channel(const rk_snapshot_index *index, int rank,
                                const rk_snapshot_entry *entry) {
    return channel_at(index, key_of(index, rank, entry));
}

const rk_rank_channel *rk_collective_channel(const rk_snapshot_index *index, int rank, int group) {
    return channel_at(index, (channel_key){rank, group, -1, COLLECTIVES});
}

const rk_rank_channel *rk_peer_channel(const rk_snapshot_index *index, int rank,
                                       const rk_snapshot_entry *entry, int other) {
    traffic kind = key_of(index, rank, entry).kind;
    if (kind == COLLECTIVES)
        return rk_collective_channel(index, other, entry->group);
    return channel_at(index,
                      (channel_key){other, entry->group, rank, kind == SENDS ? RECEIVES : SENDS});
}

static void raise_to(int64_t *value, int64_t least) {
    *value = *value < least ? least : *value;
}

// NULL if memory ran out.
static rk_rank_channel *make_channel(rk_snapshot_index *index, channel_key key) {
    int number = rk_intern(&index->channel_keys, &key);
    rk_rank_channel empty = {.is_whole =
                                 index->snapshot->ranks.items[key.rank].source == RK_FROM_DUMP};
    if (number < 0 || (number == index->channels.count && !RK_PUSH(&index->channels, empty)))
        return NULL;
    return &index->channels.items[number];
}

static void note_collective(rk_snapshot_index *index, rk_rank_channel *channel,
                            const rk_snapshot_entry *entry, bool is_last) {
    rk_group_progress *progress = &index->progress[entry->group];
    raise_to(&channel->called, entry->sequence);
    // A rank that goes on after an operation is taken not to have failed in it.
    bool succeeded = entry->progress == RK_FINISHED || (entry->progress == RK_OVER && !is_last);
    if (succeeded && rk_call_of(index->snapshot, entry)->needs_all)
        raise_to(&progress->reached, entry->sequence);
    if (entry->progress == RK_STARTED)
        raise_to(&progress->started, entry->sequence);
    if (rk_entry_group(index, entry)->is_ordered && entry->progress >= RK_OVER)
        raise_to(&channel->finished, entry->sequence);
}

static bool add_entry(rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry,
                      bool is_last) {
    channel_key key = key_of(index, rank, entry);
    rk_rank_channel *channel = make_channel(index, key);
    if (!channel)
        return false;
    if (entry->progress == RK_FINISHED) { // and so has all before it on its stream
        channel->open = NULL;
    } else if (entry->progress < RK_ISSUED && !channel->open) {
        channel->open = entry;
        channel->open_index = channel->count;
    }
    channel->last = entry;
    channel->count++;
    if (channel->open && entry->batch && entry->batch == channel->open->batch)
        channel->batch_end = channel->count;
    if (key.kind == COLLECTIVES)
        note_collective(index, channel, entry, is_last);
    return true;
}

static bool add_rank(rk_snapshot_index *index, int rank, bool *has_issued) {
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[rank];
    RK_EACH(entry, own->entries) {
        *has_issued |= entry->progress == RK_ISSUED;
        if (!add_entry(index, rank, entry, entry == &own->entries.items[own->entries.count - 1]))
            return false;
    }
    RK_EACH(counters, own->counters) {
        rk_rank_channel *channel =
            make_channel(index, (channel_key){rank, counters->group, -1, COLLECTIVES});
        if (!channel)
            return false;
        raise_to(&channel->called, counters->called);
        raise_to(&channel->finished, counters->finished);
        channel->is_whole |= counters->called >= 0;
    }
    return true;
}

static int64_t finished_by_rest(const rk_snapshot_index *index, int group) {
    int64_t least[2] = {INT64_MAX, INT64_MAX};
    RK_EACH(member, index->snapshot->groups.items[group].members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, group);
        int64_t finished = channel ? channel->finished : 0;
        least[1] = finished < least[0] ? least[0] : (finished < least[1] ? finished : least[1]);
        least[0] = finished < least[0] ? finished : least[0];
    }
    return least[1] == INT64_MAX || index->snapshot->groups.items[group].is_inferred ? 0 : least[1];
}

// Where finished entries are left out, only the counters and the first open entry tell of them.
static void find_progress(rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    for (int i = 0; i < index->channels.count; i++) {
        const channel_key *key = rk_interned_key(&index->channel_keys, i);
        rk_rank_channel *channel = &index->channels.items[i];
        if (key->kind != COLLECTIVES || !snapshot->groups.items[key->group].is_ordered)
            continue;
        // A watchdog can report an operation while earlier ones are still open.
        bool is_counted =
            channel->is_whole && snapshot->ranks.items[key->rank].source == RK_FROM_LOG;
        if (channel->open && !is_counted)
            channel->finished = channel->open->sequence - 1;
        raise_to(&index->progress[key->group].finished, channel->finished);
    }
    for (int group = 0; group < snapshot->groups.count; group++)
        index->progress[group].finished_by_rest = finished_by_rest(index, group);
    RK_EACH(rank, snapshot->ranks)
        RK_EACH(entry, rank->entries)
            if (entry->progress < RK_OVER &&
                entry->sequence <= index->progress[entry->group].finished &&
                rk_call_of(snapshot, entry)->needs_all)
                raise_to(&index->progress[entry->group].reached, entry->sequence);
}

bool rk_snapshot_index_open(rk_snapshot_index *index, const rk_snapshot *snapshot,
                            rk_diagnosis *diagnosis) {
    *index = (rk_snapshot_index){
        .snapshot = snapshot,
        .diagnosis = diagnosis,
        .channel_keys.key_size = sizeof(channel_key),
        .progress = calloc(snapshot->groups.count + 1, sizeof(rk_group_progress)),
        .facts = calloc(snapshot->ranks.count + 1, sizeof(rk_rank_facts)),
        .ranks = calloc(snapshot->ranks.count + 1, sizeof(int)),
    };
    bool sound = index->progress && index->facts && index->ranks;
    bool has_issued = false;
    for (int rank = 0; sound && rank < snapshot->ranks.count; rank++)
        sound = add_rank(index, rank, &has_issued);
    if (sound)
        find_progress(index);
    return sound && (!has_issued || rk_open_unanswered(index));
}

void rk_snapshot_index_close(rk_snapshot_index *index) {
    rk_interned_close(&index->channel_keys);
    free(index->channels.items);
    free(index->progress);
    free(index->facts);
    free(index->ranks);
}
