// The first place where a snapshot's ranks disagree. Finished entries count too: under gloo, the
// ranks with the smaller tensor finish, and wait in the next collective.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/index.h"

typedef struct {
    int64_t sequence;
    int group, part, from, to;
} meeting_key;

typedef struct {
    const rk_snapshot_entry *entry;
    int rank;
} side;

typedef struct {
    rk_survey *survey;
    rk_interned keys;
    RK_ARRAY(side) firsts; // of each meeting
    int *passed;           // [lanes] entries so far
} meetings;

static const char *conflict_between(const rk_snapshot *snapshot, const rk_snapshot_entry *a,
                                    const rk_snapshot_entry *b) {
    if (a->call == b->call)
        return NULL;
    const rk_snapshot_call *left = rk_call_of(snapshot, a);
    rk_snapshot_call right = *rk_call_of(snapshot, b);
    rk_foreign_terms *terms = &right.signature.foreign;
    if (!left->signature.foreign.dtype[0] || !terms->dtype[0])
        memcpy(terms->dtype, left->signature.foreign.dtype, sizeof terms->dtype);
    terms->any_size |= left->gathered && left->gathered == right.gathered;
    return rk_signature_conflict(&left->signature, &right.signature);
}

// Messages meet by their order, so they can be paired only if both ranks have their beginnings.
static bool key_of(meetings *all, int rank, const rk_snapshot_entry *entry, meeting_key *key) {
    const rk_snapshot *snapshot = all->survey->snapshot;
    *key = (meeting_key){entry->sequence, entry->group, entry->part, -1, -1};
    if (!rk_is_message(snapshot, entry))
        return entry->part >= 0 && !snapshot->groups.items[entry->group].is_misnumbered;
    bool sends = rk_call_of(snapshot, entry)->signature.op == RK_SEND;
    key->sequence = ++all->passed[rk_own_lane(all->survey, rank, entry) - all->survey->lanes.items];
    key->from = sends ? rank : entry->peer;
    key->to = sends ? entry->peer : rank;
    return entry->peer >= 0 && !snapshot->ranks.items[rank].wrapped;
}

// Within a group's collectives the numbers give the order. Otherwise only the clocks do.
static bool comes_before(const meetings *all, int a, int b) {
    const meeting_key *left = rk_interned_key(&all->keys, a);
    const meeting_key *right = rk_interned_key(&all->keys, b);
    if (left->group == right->group && left->from == right->from && left->to == right->to)
        return left->sequence != right->sequence ? left->sequence < right->sequence
                                                 : left->part < right->part;
    return all->firsts.items[a].entry->created < all->firsts.items[b].entry->created;
}

// `*wrong` stays -1 if all agree.
static bool find_first(meetings *all, int *wrong, const char **conflict) {
    const rk_snapshot *snapshot = all->survey->snapshot;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            meeting_key key;
            if (!key_of(all, rank, entry, &key))
                continue;
            int number = rk_intern(&all->keys, &key);
            if (number < 0 ||
                (number >= all->firsts.count && !RK_PUSH(&all->firsts, (side){entry, rank})))
                return false;
            const char *found = conflict_between(snapshot, all->firsts.items[number].entry, entry);
            if (found && (*wrong < 0 || comes_before(all, number, *wrong))) {
                *wrong = number;
                *conflict = found;
            }
        }
    return true;
}

// Each rank's entry in one meeting, by rank.
static int gather_sides(meetings *all, int wrong, side *sides) {
    const rk_snapshot *snapshot = all->survey->snapshot;
    int count = 0;
    memset(all->passed, 0, all->survey->lanes.count * sizeof *all->passed);
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            meeting_key key;
            if (key_of(all, rank, entry, &key) && rk_interned_find(&all->keys, &key) == wrong &&
                count <= snapshot->ranks.count)
                sides[count++] = (side){entry, rank};
        }
    return count;
}

// Moves the ranks that agree with the first of the sides from there into the survey's list.
static int take_party(rk_survey *survey, side *sides, int *count) {
    const rk_snapshot_entry *model = sides[0].entry;
    int size = 0;
    int left = 0;
    for (int i = 0; i < *count; i++)
        if (conflict_between(survey->snapshot, model, sides[i].entry))
            sides[left++] = sides[i];
        else
            survey->ranks[size++] = sides[i].rank;
    *count = left;
    return size;
}

// A majority proves nothing, so every party is named with what it posted.
static void describe(rk_survey *survey, side *sides, int count, const char *conflict) {
    enum { MOST_PARTIES = 4 };
    rk_finding *finding = &survey->diagnosis->finding;
    const rk_snapshot_entry *models[MOST_PARTIES];
    int total = count;
    int parties = 0;
    int loner = -1;
    for (; count > 0 && parties < MOST_PARTIES; parties++) {
        models[parties] = sides[0].entry;
        int size = take_party(survey, sides, &count);
        rk_finding_say(finding, "%s %s posted ", parties ? ";" : ":",
                       rk_ranks_label(survey->ranks, size).text);
        rk_say_entry(survey, models[parties]);
        loner = size == 1 ? survey->ranks[0] : loner;
        for (int i = 0;
             i < size && (total <= RK_MAX_FINDING_RANKS || i < RK_MAX_FINDING_RANKS / MOST_PARTIES);
             i++)
            rk_finding_add_rank(finding, survey->ranks[i]);
    }
    for (int i = 0; i < count; i++)
        rk_finding_add_rank(finding, sides[i].rank);
    rk_sort_ranks(finding->ranks, finding->rank_count);
    for (int i = 0; i < parties; i++)
        rk_finding_add_location(finding, rk_place_of(survey->snapshot, models[i])->caller.text);
    if (count > 0)
        rk_finding_say(finding, "; and %s posted others", rk_count_label(count, "rank").text);
    if (parties == 2 && total > 2 && loner >= 0 && strcmp(conflict, "operation") == 0)
        rk_finding_say(finding, "; rank %d alone took another path, and is the likely culprit",
                       loner);
    else
        rk_finding_say(finding, "; the dumps do not say which side is wrong");
}

bool rk_find_disagreement(rk_survey *survey) {
    const rk_snapshot *snapshot = survey->snapshot;
    meetings all = {.survey = survey,
                    .keys.key_size = sizeof(meeting_key),
                    .passed = calloc(survey->lanes.count + 1, sizeof(int))};
    side *sides = calloc(snapshot->ranks.count + 1, sizeof *sides); // a rank may send to itself
    int wrong = -1;
    const char *conflict = NULL;
    bool sound = all.passed && sides && find_first(&all, &wrong, &conflict);
    if (sound && conflict) {
        const meeting_key *key = rk_interned_key(&all.keys, wrong);
        rk_finding *finding = &survey->diagnosis->finding;
        rk_claim_at(survey, RK_COLLECTIVE_MISMATCH, all.firsts.items[wrong].entry);
        finding->sequence = key->sequence;
        rk_finding_say(finding, "%s %" PRId64 " of %s differs in %s",
                       key->from < 0 ? "collective" : "message", key->sequence,
                       rk_group_label(&snapshot->groups.items[key->group]).text, conflict);
        describe(survey, sides, gather_sides(&all, wrong, sides), conflict);
    }
    rk_interned_close(&all.keys);
    free(all.firsts.items);
    free(all.passed);
    free(sides);
    return sound;
}
