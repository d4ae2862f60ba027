// Who belongs to which group: from pg_config where it says, and otherwise from who used it.
#pragma once

#include "harness/diagnose/flight_recorder/operation.h"

// The parts of a split share a name, and differ in their members.
typedef struct {
    char name[104];
    uint64_t members; // a hash of the list; 0 if there is none, and for the default group
} rk_group_identity;

// What the dumps so far have shown of the groups. A zeroed one is empty.
typedef struct {
    rk_interned keys;           // numbered as the snapshot's groups
    rk_interned identities;     // of the groups that are ordered
    RK_ARRAY(int) ordered;      // the number of each of those
    rk_interned group_ranks;    // pairs of a group and a rank within it, as messages name them
    RK_ARRAY(int) global_ranks; // of each of those
} rk_group_table;

void rk_group_table_close(rk_group_table *table);

// Makes the world as large as this rank and its pg_config show it to be.
rk_status rk_read_world(rk_dump *dump);

// Gives the number of the entry's group in the snapshot, and counts the rank among its members.
rk_status rk_read_group(rk_group_table *table, rk_dump *dump, const rk_parsed *entry,
                        const rk_dumped_operation *operation, int *number);

// Of a group that this dump may have no entry of.
rk_group_identity rk_identity_of(rk_dump *dump, const rk_parsed *name);
// Its number, or -1 if no dump has an entry of it on a backend with streams.
int rk_ordered_group(const rk_group_table *table, const rk_group_identity *identity);

// After the last dump: fills the default groups, and turns each message's peer into a global rank.
rk_status rk_resolve_groups(const rk_group_table *table, rk_snapshot *snapshot, rk_error *error);
