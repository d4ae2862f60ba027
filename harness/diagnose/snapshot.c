#include "harness/diagnose/snapshot.h"

#include <stdlib.h>

rk_snapshot rk_empty_snapshot(void) {
    return (rk_snapshot){.calls.key_size = sizeof(rk_snapshot_call),
                         .sites.key_size = sizeof(rk_snapshot_call_site)};
}

void rk_snapshot_close(rk_snapshot *snapshot) {
    RK_EACH(rank, snapshot->ranks)
        free(rank->entries.items);
    RK_EACH(group, snapshot->groups)
        free(group->members.items);
    free(snapshot->ranks.items);
    free(snapshot->groups.items);
    rk_interned_close(&snapshot->calls);
    rk_interned_close(&snapshot->sites);
    *snapshot = rk_empty_snapshot();
}

const rk_snapshot_call *rk_call_of(const rk_snapshot *snapshot, const rk_snapshot_entry *entry) {
    return rk_interned_key(&snapshot->calls, entry->call);
}

const rk_snapshot_call_site *rk_call_site_of(const rk_snapshot *snapshot,
                                             const rk_snapshot_entry *entry) {
    return rk_interned_key(&snapshot->sites, entry->site);
}

bool rk_is_message(const rk_snapshot *snapshot, const rk_snapshot_entry *entry) {
    return !rk_is_collective(rk_call_of(snapshot, entry)->signature.op);
}
