// The first place where the ledgers disagree. It is read from the ledgers alone, so it is found
// whether or not the operations ever reached the heads of their queues.
#include <inttypes.h>
#include <stdlib.h>

#include "harness/check/check.h"
#include "runtime/base/random.h"

// Within a group, entries meet on a channel: the collectives, or one rank's messages to another.
static int channel_of(const rk_posted *posted) {
    const rk_signature *signature = &posted->entry->signature;
    if (rk_is_collective(signature->op))
        return -1;
    return signature->op == RK_SEND ? posted->rank * RK_MAX_RANKS + signature->peer
                                    : signature->peer * RK_MAX_RANKS + posted->rank;
}

uint64_t rk_meeting_of(const rk_posted *posted) {
    return rk_random_bits(rk_random_bits(posted->entry->group, channel_of(posted)),
                          posted->entry->sequence);
}

static int compare_meetings(const rk_posted *a, const rk_posted *b) {
    if (a->entry->group != b->entry->group)
        return RK_COMPARE(a->entry->group, b->entry->group);
    if (channel_of(a) != channel_of(b))
        return RK_COMPARE(channel_of(a), channel_of(b));
    return RK_COMPARE(a->entry->sequence, b->entry->sequence);
}

static int by_meeting_and_rank(const void *left, const void *right) {
    const rk_posted *a = left;
    const rk_posted *b = right;
    int order = compare_meetings(a, b);
    return order ? order : RK_COMPARE(a->rank, b->rank);
}

// The entries that are meant to meet, by rank.
typedef struct {
    const rk_posted *sides;
    int count;
    const char *conflict;
    int step, index; // the earliest among the sides
} meeting;

static const char *conflict_between(const rk_posted *a, const rk_posted *b) {
    return rk_signature_conflict(&a->entry->signature, &b->entry->signature);
}

static meeting meeting_at(const rk_posted *first, const rk_posted *end) {
    meeting found = {.sides = first, .step = first->step, .index = first->index};
    for (const rk_posted *side = first; side < end && compare_meetings(first, side) == 0; side++) {
        found.count++;
        found.conflict = found.conflict ? found.conflict : conflict_between(first, side);
        found.step = side->step < found.step ? side->step : found.step;
        found.index = side->index < found.index ? side->index : found.index;
    }
    return found;
}

// A majority proves nothing, so every party is named with what it posted.
static void describe(const rk_job_record *job, const meeting *wrong, rk_finding *finding) {
    enum { MOST_PARTIES = 4 };
    const rk_ledger_entry *entry = wrong->sides[0].entry;
    rk_text_copy(finding->group, sizeof finding->group,
                 rk_record_group(job, entry->group)->about->name);
    finding->sequence = entry->sequence;
    finding->meeting = rk_meeting_of(&wrong->sides[0]);
    rk_finding_say(finding, "%s %" PRId64 " of group %s differs in %s",
                   rk_is_collective(entry->signature.op) ? "collective" : "message",
                   entry->sequence, finding->group, wrong->conflict);

    const rk_posted *models[MOST_PARTIES];
    rk_rank_list members[MOST_PARTIES] = {0};
    int parties = 0;
    for (const rk_posted *side = wrong->sides; side < wrong->sides + wrong->count; side++) {
        int party = 0;
        while (party < parties && conflict_between(models[party], side))
            party++;
        if (party == parties && parties < MOST_PARTIES)
            models[parties++] = side;
        if (party < parties)
            rk_rank_list_add(&members[party], side->rank);
        if (wrong->count <= RK_MAX_FINDING_RANKS ||
            (party < parties && members[party].count <= RK_MAX_FINDING_RANKS / MOST_PARTIES))
            rk_finding_add_rank(finding, side->rank);
        rk_finding_add_location(finding, side->entry->location);
    }
    for (int i = 0; i < parties; i++)
        rk_finding_say(
            finding, "%s %s posted %s at %s", i ? ";" : ":", rk_rank_list_label(&members[i]).text,
            rk_signature_label(&models[i]->entry->signature).text, models[i]->entry->location);
}

rk_status rk_check_mismatch(const rk_job_record *job, rk_finding *finding, rk_error *error) {
    RK_ARRAY(rk_posted) all = {0};
    for (int rank = 0; rank < job->world_size; rank++)
        RK_EACH(posted, job->ranks[rank].ledger)
            if (!RK_PUSH(&all, *posted)) {
                free(all.items);
                return rk_error_no_memory(error);
            }
    if (all.count > 1)
        qsort(all.items, all.count, sizeof(rk_posted), by_meeting_and_rank);

    meeting first = {0};
    for (int i = 0; i < all.count;) {
        meeting next = meeting_at(&all.items[i], &all.items[all.count]);
        bool earlier = !first.conflict || next.step < first.step ||
                       (next.step == first.step && next.index < first.index);
        if (next.conflict && earlier)
            first = next;
        i += next.count;
    }
    if (first.conflict && rk_finding_claim(finding, RK_COLLECTIVE_MISMATCH, first.step))
        describe(job, &first, finding);
    free(all.items);
    return RK_OK;
}
