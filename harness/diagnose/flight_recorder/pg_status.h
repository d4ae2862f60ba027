// A dump's pg_status: the watchdog's counters of each group. They are keyed by a number that is the
// rank's own, and hold the number of a message as readily as that of a collective.
#pragma once

#include "harness/diagnose/flight_recorder/process_groups.h"

typedef struct {
    int64_t enqueued, completed; // -1 if unknown
} rk_pg_status;

rk_pg_status rk_pg_status_of(rk_dump *dump, int64_t pg_id);

// Whether any group has completed anything.
bool rk_has_completed_any(rk_dump *dump);

// A group that has entries in the dump.
typedef struct {
    int64_t pg_id;
    const rk_parsed *name;
} rk_pg_name;

// Counters that wait for the last dump, since only others' entries may show their groups.
typedef struct {
    int rank;
    rk_group_identity group;
    rk_pg_status status;
} rk_pending_counters;

typedef RK_ARRAY(rk_pending_counters) rk_pending_list;

// Adds the counters of each group whose pg_id can be told. False if memory ran out.
bool rk_read_counters(rk_dump *dump, const rk_pg_name *used, int used_count,
                      rk_pending_list *pending);

// Gives them to their ranks, but for groups that have messages. False if memory ran out.
bool rk_place_counters(const rk_pending_list *pending, const rk_group_table *table,
                       bool counts_op_ids, rk_snapshot *snapshot);
