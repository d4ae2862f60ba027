// Who waits for whom in a snapshot. Ranks wait in operations, and operations lack ranks: that takes
// as many edges as there are members, where edges between ranks would take their square.
#pragma once

#include "harness/diagnose/snapshot_index.h"

// One rank's part in a wait.
typedef struct {
    int rank, wait;
    const rk_snapshot_entry *entry; // its own if it waits; NULL if it is absent
    bool is_certain;                // of an absence: its own dump or counters show it
} rk_party;

typedef RK_ARRAY(rk_party) rk_parties;

// A collective or a message that cannot finish. It may lack only members that are unknown.
typedef struct {
    rk_parties waiting, absent; // by rank
} rk_blocked_call;

typedef struct {
    rk_parties waiting_in, absent_from;
} rk_rank_waits;

typedef struct {
    rk_snapshot_index *index;
    RK_ARRAY(rk_blocked_call) all;
    rk_rank_waits *of_rank; // [world]
} rk_waits;

// Follows rk_find_rank_states, and marks the ranks that wait. False if memory ran out. Close it
// either way.
bool rk_find_waits(rk_snapshot_index *index, rk_waits *waits);
void rk_waits_close(rk_waits *waits);

// The ranks of some parties, in order.
rk_label rk_parties_label(const rk_parties *parties);
