#include "harness/diagnose/suspects.h"

#include <stdlib.h>

#include "harness/diagnose/wait_cycles.h"

static const rk_snapshot_entry *entry_of(const rk_blocked_call *wait) {
    return wait->waiting.items[0].entry;
}

// Where one rank has made a call, and all the rest of the job is at rest without it, the call is
// more likely the fault than all those ranks are.
static bool suspect_extra_call(rk_waits *waits) {
    enum { ABSENT_PER_CALLER = 3 };
    rk_snapshot_index *index = waits->index;
    if (waits->all.count == 0)
        return false;
    const rk_blocked_call *wait = &waits->all.items[0];
    int idle = 0;
    RK_EACH(party, wait->absent)
        idle += party->is_certain && index->facts[party->rank].state == RK_IDLE &&
                !index->facts[party->rank].mismatched;
    int busy = 0;
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++)
        busy += index->facts[rank].state >= RK_OPEN;
    if (busy > wait->waiting.count || idle < ABSENT_PER_CALLER * busy)
        return false;
    // Counts of launches do not show that the rest is at rest, so they point to neither side.
    bool has_only_counts = !index->snapshot->has_dumps && entry_of(wait)->progress == RK_ISSUED;
    if (!has_only_counts && busy > 1)
        return false;
    if (!has_only_counts)
        rk_suspect(&index->facts[wait->waiting.items[0].rank], RK_FOR_EXTRA_CALL, entry_of(wait));
    return true;
}

// The first call that a rank has missed, by the others' clocks. A collective tells more than a
// message, since its number is the same on both sides. NULL if there is none.
static const rk_snapshot_entry *first_missed(const rk_waits *waits, int rank) {
    const rk_snapshot *snapshot = waits->index->snapshot;
    const rk_snapshot_entry *first = NULL;
    RK_EACH(absence, waits->of_rank[rank].absent_from) {
        const rk_snapshot_entry *entry = entry_of(&waits->all.items[absence->wait]);
        int order = first ? rk_is_message(snapshot, entry) - rk_is_message(snapshot, first) : -1;
        if (absence->is_certain && (order < 0 || (order == 0 && entry->created < first->created)))
            first = entry;
    }
    return first;
}

static void suspect_absent(rk_waits *waits) {
    for (int rank = 0; rank < waits->index->snapshot->ranks.count; rank++) {
        rk_rank_facts *facts = &waits->index->facts[rank];
        const rk_snapshot_entry *missed = facts->mismatched ? NULL : first_missed(waits, rank);
        if (missed && facts->state == RK_STOPPED)
            rk_suspect(facts, RK_FOR_STOPPED_GPU, facts->in);
        else if (missed && facts->state == RK_IDLE)
            rk_suspect(facts, RK_FOR_ABSENCE, missed);
    }
}

// A dead rank leaves no dump. But so does one that only waited for another suspect, if its dump was
// lost or the launcher killed it. And where half are missing they were more likely not collected.
static void suspect_missing_dumps(rk_waits *waits) {
    rk_snapshot_index *index = waits->index;
    const rk_snapshot *snapshot = index->snapshot;
    int missing = index->diagnosis->missing.count;
    if (!snapshot->has_dumps || index->diagnosis->finding.kind != RK_NO_FINDING ||
        (missing > 1 && 2 * missing >= snapshot->ranks.count))
        return;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (index->facts[rank].suspicion)
            return;
    RK_EACH(wait, waits->all) {
        bool lacks_only_those = true;
        RK_EACH(party, wait->absent)
            lacks_only_those &= !party->is_certain && !index->facts[party->rank].head &&
                                snapshot->ranks.items[party->rank].source != RK_FROM_DUMP;
        RK_EACH(party, wait->absent)
            if (lacks_only_those)
                rk_suspect(&index->facts[party->rank], RK_FOR_MISSING_DUMP, entry_of(wait));
    }
}

typedef enum { SUSPECTS, MISMATCHED, ANY_THAT_DO_NOT_WAIT } chain_ends;

static bool is_end(const rk_rank_facts *facts, chain_ends ends) {
    if (ends == SUSPECTS)
        return facts->suspicion != RK_NOT_SUSPECTED;
    return ends == MISMATCHED ? facts->mismatched != NULL : facts->state != RK_WAITING;
}

// Breadth first and backwards from the ends. Each rank keeps the first distance that it gets.
static void spread_from(rk_waits *waits, chain_ends ends, bool *is_passed) {
    rk_snapshot_index *index = waits->index;
    int *queue = index->ranks;
    int count = 0;
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++)
        if (is_end(&index->facts[rank], ends))
            queue[count++] = rank;
    for (int i = 0; i < count; i++)
        RK_EACH(absence, waits->of_rank[queue[i]].absent_from) {
            const rk_rank_facts *awaited = &index->facts[queue[i]];
            if (is_passed[absence->wait])
                continue;
            is_passed[absence->wait] = true;
            RK_EACH(party, waits->all.items[absence->wait].waiting) {
                rk_rank_facts *facts = &index->facts[party->rank];
                if (facts->distance > 0 || facts->suspicion || facts->mismatched)
                    continue;
                facts->distance = awaited->distance + 1;
                facts->waits_for_suspects = awaited->suspicion || awaited->waits_for_suspects;
                facts->in = party->entry;
                facts->wait = party->wait;
                queue[count++] = party->rank;
            }
        }
}

static bool measure_distances(rk_waits *waits, chain_ends last) {
    rk_snapshot_index *index = waits->index;
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++) {
        rk_rank_facts *facts = &index->facts[rank];
        facts->waits_for_suspects = facts->was_with_majority && !facts->suspicion;
        facts->distance = facts->waits_for_suspects;
    }
    bool *is_passed = calloc(waits->all.count + 1, sizeof(bool));
    for (chain_ends ends = SUSPECTS; is_passed && ends <= last; ends++)
        spread_from(waits, ends, is_passed);
    bool sound = is_passed != NULL;
    free(is_passed);
    return sound;
}

bool rk_find_suspects(rk_waits *waits) {
    if (!suspect_extra_call(waits))
        suspect_absent(waits);
    if (!measure_distances(waits, MISMATCHED) || !rk_suspect_cycles(waits))
        return false;
    suspect_missing_dumps(waits);
    return measure_distances(waits, ANY_THAT_DO_NOT_WAIT);
}
