#include "harness/diagnose/snapshot_index.h"

#include <stdlib.h>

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

static bool add_entry(rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry,
                      bool is_last) {
    channel_key key = key_of(index, rank, entry);
    int number = rk_intern(&index->channel_keys, &key);
    if (number < 0 ||
        (number == index->channels.count && !RK_PUSH(&index->channels, (rk_rank_channel){0})))
        return false;
    rk_rank_channel *channel = &index->channels.items[number];
    if (entry->progress == RK_FINISHED) { // and so has all before it on its stream
        channel->open = NULL;
    } else if (entry->progress < RK_OVER && !channel->open) {
        channel->open = entry;
        channel->open_index = channel->count;
    }
    channel->last = entry;
    channel->count++;
    // A rank that goes on after an operation is taken not to have failed in it.
    bool succeeded = entry->progress == RK_FINISHED || (entry->progress == RK_OVER && !is_last);
    if (succeeded && rk_call_of(index->snapshot, entry)->needs_all &&
        entry->sequence > index->reached[entry->group])
        index->reached[entry->group] = entry->sequence;
    return true;
}

bool rk_snapshot_index_open(rk_snapshot_index *index, const rk_snapshot *snapshot,
                            rk_diagnosis *diagnosis) {
    *index = (rk_snapshot_index){
        .snapshot = snapshot,
        .diagnosis = diagnosis,
        .channel_keys.key_size = sizeof(channel_key),
        .reached = calloc(snapshot->groups.count + 1, sizeof(int64_t)),
        .ranks = calloc(snapshot->ranks.count + 1, sizeof(int)),
    };
    bool sound = index->reached && index->ranks;
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        const rk_snapshot_rank *dump = &snapshot->ranks.items[rank];
        for (int i = 0; sound && i < dump->entries.count; i++)
            sound = add_entry(index, rank, &dump->entries.items[i], i == dump->entries.count - 1);
    }
    return sound;
}

void rk_snapshot_index_close(rk_snapshot_index *index) {
    rk_interned_close(&index->channel_keys);
    free(index->channels.items);
    free(index->reached);
    free(index->ranks);
}
