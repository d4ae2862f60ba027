// A snapshot, indexed for the parts of its diagnosis.
#pragma once

#include "harness/diagnose/diagnosis_result.h"
#include "harness/diagnose/rank_facts.h"

// One rank's collectives in a group, or its messages to or from one peer.
typedef struct {
    const rk_snapshot_entry *last; // NULL if there are only counters
    const rk_snapshot_entry *open; // the first that is not over, or NULL
    int count, open_index;
    int batch_end;            // the index after the last entry of the batch that `open` is in
    int64_t called, finished; // the highest numbers that are known, or 0
    bool is_whole;            // none was called after `called`
    bool is_paired;           // its issued messages could be held against the peer's
} rk_rank_channel;

// How far a group's collectives have got, by their numbers. 0 is unknown.
typedef struct {
    int64_t reached;          // one that every member must have called
    int64_t finished;         // the last that any member has finished
    int64_t finished_by_rest; // the last that all but one of them have finished
    int64_t started;          // the last that any member is seen to be running
} rk_group_progress;

typedef struct {
    const rk_snapshot *snapshot;
    rk_diagnosis *diagnosis;
    rk_interned channel_keys;
    RK_ARRAY(rk_rank_channel) channels;
    rk_group_progress *progress; // [groups]
    rk_rank_facts *facts;        // [world]
    int *ranks;                  // [world] scratch, for a list of them
} rk_snapshot_index;

// The channel of a rank's own entry, and the one that matches it on another rank. NULL if it is
// empty.
rk_rank_channel *rk_own_channel(const rk_snapshot_index *index, int rank,
                                const rk_snapshot_entry *entry);
const rk_rank_channel *rk_peer_channel(const rk_snapshot_index *index, int rank,
                                       const rk_snapshot_entry *entry, int other);
const rk_rank_channel *rk_collective_channel(const rk_snapshot_index *index, int rank, int group);

static inline const rk_snapshot_group *rk_entry_group(const rk_snapshot_index *index,
                                                      const rk_snapshot_entry *entry) {
    return &index->snapshot->groups.items[entry->group];
}

// False if memory ran out. Close it either way.
bool rk_snapshot_index_open(rk_snapshot_index *index, const rk_snapshot *snapshot,
                            rk_diagnosis *diagnosis);
void rk_snapshot_index_close(rk_snapshot_index *index);
