// What each rank of a snapshot is doing, as far as that does not depend on whom it waits for.
#pragma once

#include "harness/diagnose/snapshot_index.h"

// Sets each rank's state. One that waits is left as RK_OPEN.
void rk_find_rank_states(rk_snapshot_index *index);

// Whether the entry is the first of its channel that is not over.
bool rk_is_next(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry);

// Whether an entry cannot start before its rank's first has ended.
bool rk_is_held_up(const rk_snapshot_index *index, int rank, const rk_snapshot_entry *entry);
