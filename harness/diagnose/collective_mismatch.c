// Where each group's ranks first disagree. Finished entries count too: under gloo, the
// ranks with the smaller tensor finish, and wait in the next collective.
#include <stdlib.h>
#include <string.h>

#include "harness/check/mismatch_message.h"
#include "harness/diagnose/findings.h"

// Shared by the sides of one matched collective, or by a send and its receive.
typedef struct {
    int64_t sequence;
    int group, part, from, to;
} match_key;

// A group's first match whose sides differ.
typedef struct {
    int match;
    const char *conflict; // NULL if there is none
    int64_t created;
    RK_ARRAY(rk_side) sides; // by rank
} disagreement;

typedef struct {
    rk_snapshot_index *index;
    rk_interned keys;
    RK_ARRAY(const rk_snapshot_entry *) firsts; // of each match
    int *passed;                                // [channels] entries so far
    disagreement *wrong;                        // [groups]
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
    return all->firsts.items[a]->created < all->firsts.items[b]->created;
}

static bool find_disagreements(matches *all, bool *has_any) {
    const rk_snapshot *snapshot = all->index->snapshot;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            match_key key;
            if (!key_of(all, rank, entry, &key))
                continue;
            int number = rk_intern(&all->keys, &key);
            if (number < 0 || (number >= all->firsts.count && !RK_PUSH(&all->firsts, entry)))
                return false;
            const rk_snapshot_entry *first = all->firsts.items[number];
            const char *conflict = conflict_between(snapshot, first, entry);
            disagreement *wrong = &all->wrong[entry->group];
            if (conflict && (!wrong->conflict || comes_before(all, number, wrong->match))) {
                *wrong = (disagreement){number, conflict, first->created, {0}};
                *has_any = true;
            }
        }
    return true;
}

static bool gather_sides(matches *all) {
    const rk_snapshot *snapshot = all->index->snapshot;
    memset(all->passed, 0, all->index->channels.count * sizeof *all->passed);
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        RK_EACH(entry, snapshot->ranks.items[rank].entries) {
            match_key key;
            disagreement *wrong = &all->wrong[entry->group];
            if (wrong->conflict && key_of(all, rank, entry, &key) &&
                rk_interned_find(&all->keys, &key) == wrong->match &&
                !RK_PUSH(&wrong->sides, (rk_side){entry, rank}))
                return false;
        }
    return true;
}

static int earliest_first(const void *left, const void *right) {
    const disagreement *a = left;
    const disagreement *b = right;
    if (!a->conflict || !b->conflict)
        return RK_COMPARE(!a->conflict, !b->conflict);
    return a->created != b->created ? RK_COMPARE(a->created, b->created)
                                    : RK_COMPARE(a->match, b->match);
}

// The call that more than half the sides made, or NULL.
static const rk_snapshot_entry *majority_of(const rk_snapshot *snapshot,
                                            const disagreement *wrong) {
    const rk_snapshot_entry *leader = NULL;
    int lead = 0;
    RK_EACH(side, wrong->sides) {
        leader = lead ? leader : side->entry;
        lead += conflict_between(snapshot, leader, side->entry) ? -1 : 1;
    }
    if (!leader)
        return NULL;
    int votes = 0;
    bool has_folded_rival = false;
    RK_EACH(side, wrong->sides) {
        bool agrees = !conflict_between(snapshot, leader, side->entry);
        votes += agrees;
        has_folded_rival |= !agrees && snapshot->ranks.items[side->rank].stands_for_others;
    }
    // Ray folds lines that differ only in their numbers, so those had the operation of the line
    // that stands for them, and may have had any size.
    bool counts_folded = has_folded_rival || strcmp(wrong->conflict, "operation") != 0;
    int folded = counts_folded ? snapshot->groups.items[leader->group].folded : 0;
    return 2 * votes > wrong->sides.count + folded ? leader : NULL;
}

// A rank that was with the majority in an earlier mismatch may have got garbage from it, so what it
// did afterwards is not held against it.
static void mark_sides(rk_snapshot_index *index, const disagreement *wrong) {
    const rk_snapshot_entry *usual = majority_of(index->snapshot, wrong);
    RK_EACH(side, wrong->sides) {
        rk_rank_facts *facts = &index->facts[side->rank];
        bool is_odd = usual && conflict_between(index->snapshot, usual, side->entry);
        if (is_odd && !facts->was_with_majority)
            rk_suspect(facts, RK_FOR_ODD_CALL, side->entry);
        facts->was_with_majority |= usual && !is_odd;
        facts->mismatched = facts->mismatched ? facts->mismatched : side->entry;
    }
}

static bool differ(const void *snapshot, const void *entry, const void *other) {
    return conflict_between(snapshot, entry, other) != NULL;
}

static void say_call(rk_finding *finding, const void *snapshot, const void *entry) {
    rk_say_entry(finding, snapshot, entry);
}

static void describe(matches *all, const disagreement *wrong) {
    const rk_snapshot *snapshot = all->index->snapshot;
    const match_key *key = rk_interned_key(&all->keys, wrong->match);
    rk_finding *finding = &all->index->diagnosis->finding;
    rk_claim_at(finding, snapshot, RK_COLLECTIVE_MISMATCH, all->firsts.items[wrong->match]);
    finding->sequence = key->sequence;
    rk_label group = rk_group_label(&snapshot->groups.items[key->group]);
    rk_mismatch mismatch = {
        .is_collective = key->from < 0,
        .group = group.text,
        .conflict = wrong->conflict,
        .sides = wrong->sides.items,
        .count = wrong->sides.count,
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
        all->index->facts[calls.lone_rank].suspicion && strcmp(wrong->conflict, "operation") == 0)
        rk_finding_say(finding, "; rank %d alone took another path, and is the likely culprit",
                       calls.lone_rank);
    else
        rk_finding_say(finding, "; the %s do not say which side is wrong",
                       !snapshot->has_logs   ? "dumps"
                       : snapshot->has_dumps ? "dumps and logs"
                                             : "logs");
    int members = snapshot->groups.items[key->group].members.count;
    if (!snapshot->has_dumps && 2 * mismatch.count <= members)
        rk_add_sentence(&all->index->diagnosis->unseen,
                        "What most members of %s called. The logs show %d of %d, and any majority "
                        "above is only of those.",
                        group.text, mismatch.count, members);
}

bool rk_find_mismatches(rk_snapshot_index *index) {
    int groups = index->snapshot->groups.count;
    matches all = {.index = index,
                   .keys.key_size = sizeof(match_key),
                   .passed = calloc(index->channels.count + 1, sizeof(int)),
                   .wrong = calloc(groups + 1, sizeof(disagreement))};
    bool has_any = false;
    bool sound = all.passed && all.wrong && find_disagreements(&all, &has_any) &&
                 (!has_any || gather_sides(&all));
    if (sound && has_any) {
        qsort(all.wrong, groups, sizeof *all.wrong, earliest_first);
        for (int i = 0; all.wrong[i].conflict; i++)
            mark_sides(index, &all.wrong[i]);
        if (index->diagnosis->finding.kind == RK_NO_FINDING)
            describe(&all, &all.wrong[0]);
    }
    for (int i = 0; all.wrong && i < groups; i++)
        free(all.wrong[i].sides.items);
    rk_interned_close(&all.keys);
    free(all.firsts.items);
    free(all.passed);
    free(all.wrong);
    return sound;
}
