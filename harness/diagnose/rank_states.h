// What each rank of a snapshot waits for.
#pragma once

#include "harness/diagnose/snapshot_index.h"

typedef enum {
    RK_UNDUMPED,
    RK_OUTDATED, // others have finished something with it that its dump does not have yet
    RK_IDLE,     // in nothing that is recorded
    RK_MOVING,   // only in operations that lack nobody
    RK_WAITING,
} rk_rank_state;

typedef struct {
    rk_rank_state state;
    const rk_snapshot_entry *head; // its first entry that is not over, or NULL
    const rk_snapshot_entry *in;   // if waiting
} rk_rank_wait;

// Fills one for each rank of the world.
void rk_find_waits(rk_snapshot_index *index, rk_rank_wait *waits);

// Lists in `index->ranks` those that have not come to a rank's entry, and counts them.
int rk_list_absent(rk_snapshot_index *index, const rk_rank_wait *waits, int rank,
                   const rk_snapshot_entry *entry);
