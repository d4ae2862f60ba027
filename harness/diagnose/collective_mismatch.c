// The first place where a snapshot's ranks disagree. Finished entries count too: under gloo, the
// ranks with the smaller tensor finish, and wait in the next collective.
#include <stdlib.h>
#include <string.h>

#include "harness/check/mismatch_message.h"
#include "harness/diagnose/snapshot_index.h"

// Shared by the sides of one matched collective, or by a send and its receive.
typedef struct {
    int64_t sequence;
    int group, part, from, to;
} match_key;

typedef struct {
    rk_snapshot_index *index;
    rk_interned keys;
    RK_ARRAY(rk_side) firsts; // of each match
    int *passed;              // [channels] entries so far
} matches;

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

// Messages are matched by their order, so they can be paired only if both ranks have their
// beginnings.
static bool key_of(matches *all, int rank, const rk_snapshot_entry *entry, match_key *key) {
    const rk_snapshot *snapshot = all->index->snapshot;
    *key = (match_key){entry->sequence, entry->group, entry->part, -1, -1};
    if (!rk_is_message(snapshot, entry))
        return entry->part >= 0 && !snapshot->groups.items[entry->group].is_misnumbered;
    bool sends = rk_call_of(snapshot, entry)->signature.op == RK_SEND;
    key->sequence =
        ++all->passed[rk_own_channel(all->index, rank, entry) - all->index->channels.items];
    key->from = sends ? rank : entry->peer;
    key->to = sends ? entry->peer : rank;
    return entry->peer >= 0 && !snapshot->ranks.items[rank].wrapped;
}

// Within a group's collectives the numbers give the order. Otherwise only the clocks do.
static bool comes_before(const matches *all, int a, int b) {
    const match_key *left = rk_interned_key(&all->keys, a);
    const match_key *right = rk_interned_key(&all->keys, b);
    if (left->group == right->group && left->from == right->from && left->to == right->to)
        return left->sequence != right->sequence ? left->sequence < right->sequence
                                                 : left->part < right->part;
    const rk_snapshot_entry *first = all->firsts.items[a].entry;
    const rk_snapshot_entry *second = all->firsts.items[b].entry;
    return first->created < second->created;
}

// `*wrong` stays -1 if all agree.
static bool find_first(matches *all, int *wrong, const char **conflict) {
    const rk_snapshot *snapshot = all->index->snapshot;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            match_key key;
            if (!key_of(all, rank, entry, &key))
                continue;
            int number = rk_intern(&all->keys, &key);
            if (number < 0 ||
                (number >= all->firsts.count && !RK_PUSH(&all->firsts, (rk_side){entry, rank})))
                return false;
            const char *found = conflict_between(snapshot, all->firsts.items[number].entry, entry);
            if (found && (*wrong < 0 || comes_before(all, number, *wrong))) {
                *wrong = number;
                *conflict = found;
            }
        }
    return true;
}

// Each rank's entry in one match, by rank.
static int gather_sides(matches *all, int wrong, rk_side *sides) {
    const rk_snapshot *snapshot = all->index->snapshot;
    int count = 0;
    memset(all->passed, 0, all->index->channels.count * sizeof *all->passed);
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            match_key key;
            if (key_of(all, rank, entry, &key) && rk_interned_find(&all->keys, &key) == wrong &&
                count <= snapshot->ranks.count)
                sides[count++] = (rk_side){entry, rank};
        }
    return count;
}

static bool differ(const void *snapshot, const void *entry, const void *other) {
    return conflict_between(snapshot, entry, other) != NULL;
}

static void say_call(rk_finding *finding, const void *snapshot, const void *entry) {
    rk_say_entry(finding, snapshot, entry);
}

static void describe(matches *all, int wrong, const char *conflict, rk_side *sides) {
    const rk_snapshot *snapshot = all->index->snapshot;
    const match_key *key = rk_interned_key(&all->keys, wrong);
    rk_finding *finding = &all->index->diagnosis->finding;
    rk_claim_at(finding, snapshot, RK_COLLECTIVE_MISMATCH, all->firsts.items[wrong].entry);
    finding->sequence = key->sequence;
    rk_label group = rk_group_label(&snapshot->groups.items[key->group]);
    rk_mismatch mismatch = {
        .is_collective = key->from < 0,
        .group = group.text,
        .conflict = conflict,
        .sides = sides,
        .count = gather_sides(all, wrong, sides),
        .lists_others = true,
        .differ = differ,
        .say_call = say_call,
        .user = snapshot,
    };
    rk_named_calls calls = rk_describe_mismatch(finding, &mismatch);
    for (int i = 0; i < calls.count; i++)
        rk_finding_add_location(finding, rk_call_site_of(snapshot, calls.entries[i])->caller.text);
    if (calls.others > 0)
        rk_finding_say(finding, "; and %s posted others",
                       rk_count_label(calls.others, "rank").text);
    if (calls.count == 2 && mismatch.count > 2 && calls.lone_rank >= 0 &&
        strcmp(conflict, "operation") == 0)
        rk_finding_say(finding, "; rank %d alone took another path, and is the likely culprit",
                       calls.lone_rank);
    else
        rk_finding_say(finding, "; the dumps do not say which side is wrong");
}

bool rk_find_mismatch(rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    matches all = {.index = index,
                   .keys.key_size = sizeof(match_key),
                   .passed = calloc(index->channels.count + 1, sizeof(int))};
    rk_side *sides = calloc(snapshot->ranks.count + 1, sizeof *sides); // a rank may send to itself
    int wrong = -1;
    const char *conflict = NULL;
    bool sound = all.passed && sides && find_first(&all, &wrong, &conflict);
    if (sound && conflict)
        describe(&all, wrong, conflict, sides);
    rk_interned_close(&all.keys);
    free(all.firsts.items);
    free(all.passed);
    free(sides);
    return sound;
}
