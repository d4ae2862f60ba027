#include "harness/diagnose/rank_classes.h"

#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/rank_evidence.h"
#include "runtime/base/random.h"

// Ranks are alike if the same words describe them. Where that leaves too many classes, ranks are
// also alike at the same kind of call in groups of the same kind.
enum { MOST_EXACT_SUSPECTS = 8, MOST_EXACT_OTHERS = 8 };

typedef struct {
    int role, distance, waits_for_suspects, reason;
    uint64_t rest; // a hash
} class_key;

typedef struct {
    const rk_waits *waits;
    rk_snapshot_index *index;
    uint64_t *words; // [world] a hash of each rank's evidence
    int *class_of;   // [world]
} folding;

static uint64_t with_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = rk_random_bits(hash, (unsigned char)*text);
    return hash;
}

// Of all that the rank's evidence is made from, since the words are slow to make.
static uint64_t hash_of_words(const rk_snapshot_index *index, int rank) {
    const rk_rank_facts *facts = &index->facts[rank];
    const rk_snapshot_rank *own = &index->snapshot->ranks.items[rank];
    const rk_snapshot_entry *entry = rk_subject_of(facts);
    uint64_t hash =
        rk_random_bits(rk_random_bits(own->source, own->has_secondary_error), facts->lag);
    if (facts->failure)
        return with_text(hash, rk_failure_text(facts->failure).text);
    if (!entry)
        return hash;
    const rk_snapshot_entry *call = entry;
    if (facts->suspicion == RK_FOR_ABSENCE && own->entries.count > 0 && !own->has_only_open)
        call = &own->entries.items[own->entries.count - 1];
    const int64_t parts[] = {entry->group, entry->sequence, call->call, call->site, call->peer};
    for (int i = 0; i < RK_LENGTH(parts); i++)
        hash = rk_random_bits(hash, parts[i]);
    return hash;
}

static uint64_t hash_of_kind(const rk_snapshot_index *index, const rk_rank_facts *facts) {
    const rk_snapshot_entry *entry = rk_subject_of(facts);
    if (facts->failure)
        return with_text(facts->failure->is_crash, facts->failure->location.text);
    if (!entry)
        return 0;
    const rk_snapshot_group *group = rk_entry_group(index, entry);
    uint64_t hash = rk_random_bits(entry->site, group->is_inferred ? 0 : group->members.count);
    return with_text(with_text(hash, group->purpose),
                     rk_signature_op(&rk_call_of(index->snapshot, entry)->signature));
}

static class_key key_of(const folding *f, int rank, bool is_exact) {
    const rk_rank_facts *facts = &f->index->facts[rank];
    return (class_key){
        .role = (int)rk_role_of(f->index, rank),
        .distance = facts->distance < RK_FAR ? facts->distance : RK_FAR,
        .waits_for_suspects = facts->waits_for_suspects,
        .reason =
            facts->suspicion ? (int)facts->suspicion : (facts->mismatched ? -1 : (int)facts->state),
        .rest = is_exact ? f->words[rank] : hash_of_kind(f->index, facts),
    };
}

// Adds the classes of the suspects, or those of the other ranks.
static bool add_classes(folding *f, bool of_suspects) {
    rk_diagnosis *diagnosis = f->index->diagnosis;
    int world = f->index->snapshot->ranks.count;
    int most = of_suspects ? MOST_EXACT_SUSPECTS : MOST_EXACT_OTHERS;
    rk_interned keys = {.key_size = sizeof(class_key)};
    bool sound = true;
    for (int rank = 0; sound && rank < world && keys.count <= most; rank++)
        if ((f->index->facts[rank].suspicion != RK_NOT_SUSPECTED) == of_suspects) {
            class_key key = key_of(f, rank, true);
            sound = rk_intern(&keys, &key) >= 0;
        }
    bool is_exact = keys.count <= most;
    rk_interned_close(&keys);
    keys = (rk_interned){.key_size = sizeof(class_key)};
    int first = diagnosis->classes.count;
    for (int rank = 0; sound && rank < world; rank++) {
        if ((f->index->facts[rank].suspicion != RK_NOT_SUSPECTED) != of_suspects)
            continue;
        class_key key = key_of(f, rank, is_exact);
        int number = rk_intern(&keys, &key);
        rk_rank_class added = {.role = key.role,
                               .distance = key.distance,
                               .waits_for_suspects = key.waits_for_suspects};
        sound =
            number >= 0 &&
            (first + number < diagnosis->classes.count || RK_PUSH(&diagnosis->classes, added)) &&
            RK_PUSH(&diagnosis->classes.items[first + number].ranks, rank);
    }
    rk_interned_close(&keys);
    return sound;
}

static int by_role(const void *left, const void *right) {
    const rk_rank_class *a = left;
    const rk_rank_class *b = right;
    if (a->role != b->role)
        return RK_COMPARE(a->role, b->role);
    return a->distance != b->distance ? RK_COMPARE(a->distance, b->distance)
                                      : RK_COMPARE(a->ranks.items[0], b->ranks.items[0]);
}

static void describe_class(folding *f, int number) {
    rk_rank_class *alike = &f->index->diagnosis->classes.items[number];
    int first = alike->ranks.items[0];
    bool is_exact = true;
    RK_EACH(rank, alike->ranks) {
        f->class_of[*rank] = number;
        is_exact &= f->words[*rank] == f->words[first];
    }
    if (!is_exact)
        rk_text_append(alike->evidence, sizeof alike->evidence, "are alike: rank %d ", first);
    rk_text_append(alike->evidence, sizeof alike->evidence, "%s",
                   rk_evidence_of(f->waits, first).text);
}

typedef enum { GROUP, WAIT, CLASS } link_kind;

// Whether a class meets this group, wait or class for the first time. `*sound` tells of memory.
static bool is_new(rk_interned *links, int number, link_kind kind, int other, bool *sound) {
    int before = links->count;
    *sound &= rk_intern(links, (const int[]){number, kind, other, 0}) >= 0;
    return links->count > before;
}

static bool link_classes(const folding *f) {
    rk_interned links = {.key_size = 4 * sizeof(int)};
    bool sound = true;
    for (int rank = 0; sound && rank < f->index->snapshot->ranks.count; rank++) {
        const rk_rank_facts *facts = &f->index->facts[rank];
        const rk_snapshot_entry *entry = rk_subject_of(facts);
        int number = f->class_of[rank];
        rk_rank_class *alike = &f->index->diagnosis->classes.items[number];
        if (entry && is_new(&links, number, GROUP, entry->group, &sound))
            sound = RK_PUSH(&alike->groups, entry->group);
        if (facts->state != RK_WAITING || facts->mismatched ||
            !is_new(&links, number, WAIT, facts->wait, &sound))
            continue;
        RK_EACH(party, f->waits->all.items[facts->wait].absent)
            if (is_new(&links, number, CLASS, f->class_of[party->rank], &sound))
                sound &= RK_PUSH(&alike->awaits, f->class_of[party->rank]);
    }
    rk_interned_close(&links);
    return sound;
}

static bool list_ranks(const rk_snapshot_index *index) {
    bool sound = true;
    for (int rank = 0; sound && rank < index->snapshot->ranks.count; rank++) {
        rk_rank_role role = rk_role_of(index, rank);
        if (role == RK_ROLE_SUSPECT && !index->snapshot->has_group_ranks)
            sound = RK_PUSH(&index->diagnosis->suspects, rank);
        else if (role == RK_ROLE_WAITING || role == RK_ROLE_OPEN)
            sound = RK_PUSH(&index->diagnosis->waiting, rank) &&
                    (!index->facts[rank].waits_for_suspects ||
                     RK_PUSH(&index->diagnosis->followers, rank));
    }
    return sound;
}

bool rk_fold_ranks(const rk_waits *waits) {
    rk_diagnosis *diagnosis = waits->index->diagnosis;
    int world = waits->index->snapshot->ranks.count;
    folding f = {waits, waits->index, calloc(world + 1, sizeof(uint64_t)),
                 calloc(world + 1, sizeof(int))};
    bool sound = f.words && f.class_of;
    for (int rank = 0; sound && rank < world; rank++)
        f.words[rank] = hash_of_words(f.index, rank);
    sound = sound && add_classes(&f, true) && add_classes(&f, false);
    if (sound && world > 0)
        qsort(diagnosis->classes.items, diagnosis->classes.count, sizeof(rk_rank_class), by_role);
    for (int i = 0; sound && i < diagnosis->classes.count; i++)
        describe_class(&f, i);
    sound = sound && link_classes(&f) && list_ranks(f.index);
    free(f.words);
    free(f.class_of);
    return sound;
}
