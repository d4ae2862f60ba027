#include "harness/diagnose/snapshot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void rk_add_sentence(rk_sentences *sentences, const char *format, ...) {
    enum { MOST_SENTENCES = 24 };
    if (sentences->count == MOST_SENTENCES || !RK_PUSH(sentences, (rk_sentence){""}))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentences->items[sentences->count - 1].text, RK_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
    const rk_sentence *added = &sentences->items[sentences->count - 1];
    for (const rk_sentence *earlier = sentences->items; earlier < added; earlier++)
        sentences->count -= strcmp(earlier->text, added->text) == 0;
}

rk_snapshot rk_empty_snapshot(void) {
    return (rk_snapshot){.calls.key_size = sizeof(rk_snapshot_call),
                         .sites.key_size = sizeof(rk_snapshot_call_site)};
}

void rk_snapshot_close(rk_snapshot *snapshot) {
    RK_EACH(rank, snapshot->ranks) {
        free(rank->entries.items);
        free(rank->counters.items);
    }
    RK_EACH(group, snapshot->groups)
        free(group->members.items);
    free(snapshot->ranks.items);
    free(snapshot->groups.items);
    free(snapshot->failures.items);
    free(snapshot->unseen.items);
    rk_interned_close(&snapshot->calls);
    rk_interned_close(&snapshot->sites);
    *snapshot = rk_empty_snapshot();
}

bool rk_widen_world(rk_snapshot *snapshot, int size) {
    while (snapshot->ranks.count < size)
        if (!RK_PUSH(&snapshot->ranks, (rk_snapshot_rank){0}))
            return false;
    return true;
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

static bool has_all_entries(const rk_snapshot_rank *rank) {
    return rank->source == RK_FROM_DUMP && !rank->wrapped;
}

bool rk_can_pair_messages(const rk_snapshot *snapshot, int rank, int peer) {
    return peer >= 0 && has_all_entries(&snapshot->ranks.items[rank]) &&
           has_all_entries(&snapshot->ranks.items[peer]);
}
