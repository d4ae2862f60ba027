// A snapshot, indexed for the parts of its diagnosis.
#pragma once

#include "harness/diagnose/diagnosis_result.h"

// One rank's collectives in a group, or its messages to or from one peer.
typedef struct {
    const rk_snapshot_entry *last;
    const rk_snapshot_entry *open; // the first that is not over, or NULL
    int count, open_index;
} rk_rank_channel;

typedef struct {
    const rk_snapshot *snapshot;
    rk_diagnosis *diagnosis;
    rk_interned channel_keys;
    RK_ARRAY(rk_rank_channel) channels;
    int64_t *reached; // [groups] a collective that every member must have called, or 0
    int *ranks;       // [world] scratch, for a list of them
} rk_snapshot_index;

// The channel of a rank's own entry, and the one that matches it on another rank. NULL if it is
// empty.
rk_rank_channel *rk_own_channel(const rk_snapshot_index *index, int rank,
                                const rk_snapshot_entry *entry);
const rk_rank_channel *rk_peer_channel(const rk_snapshot_index *index, int rank,
                                       const rk_snapshot_entry *entry, int other);
const rk_rank_channel *rk_collective_channel(const rk_snapshot_index *index, int rank, int group);

// False if memory ran out. Close it either way.
bool rk_snapshot_index_open(rk_snapshot_index *index, const rk_snapshot *snapshot,
                            rk_diagnosis *diagnosis);
void rk_snapshot_index_close(rk_snapshot_index *index);

// The checks, which write to `diagnosis`. Each is false if memory ran out.
bool rk_find_mismatch(rk_snapshot_index *index);
bool rk_find_deadlock(rk_snapshot_index *index);
