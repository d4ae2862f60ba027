// The first place where the ledgers disagree. It is read from the ledgers alone, so it is found
// whether or not the operations ever reached the heads of their queues.
#include <inttypes.h>
#include <stdlib.h>

#include "harness/check/call_text.h"
#include "harness/check/check.h"
#include "harness/check/mismatch_message.h"
#include "runtime/base/random.h"

// Within a group, entries are matched on a channel: the collectives, or one rank's messages to
// another.
static int64_t channel_of(const rk_posted *posted) {
    const rk_signature *signature = &posted->entry->signature;
    if (rk_is_collective(signature->op))
        return -1;
    return signature->op == RK_SEND ? (int64_t)posted->rank * RK_MAX_RANKS + signature->peer
                                    : (int64_t)signature->peer * RK_MAX_RANKS + posted->rank;
}

uint64_t rk_match_id_of(const rk_posted *posted) {
    return rk_random_bits(rk_random_bits(posted->entry->group, channel_of(posted)),
                          posted->entry->sequence);
}

static int compare_matches(const rk_posted *a, const rk_posted *b) {
    if (a->entry->group != b->entry->group)
        return RK_COMPARE(a->entry->group, b->entry->group);
    if (channel_of(a) != channel_of(b))
        return RK_COMPARE(channel_of(a), channel_of(b));
    return RK_COMPARE(a->entry->sequence, b->entry->sequence);
}

static int by_match_and_rank(const void *left, const void *right) {
    const rk_posted *a = left;
    const rk_posted *b = right;
    int order = compare_matches(a, b);
    return order ? order : RK_COMPARE(a->rank, b->rank);
}

// The sides of one matched collective, or a send and its receive, by rank.
typedef struct {
    const rk_posted *sides;
    int count;
    const char *conflict;
    int step, index;                    // the earliest among the sides
    const rk_posted *sender, *receiver; // of a split that they disagree on; or NULL
} match;

// Calls of one size would add up, or put together, the shards of different parameters.
static bool move_other_parameters(const rk_posted *a, const rk_posted *b) {
    return a->notes && b->notes && a->notes->digest && b->notes->digest &&
           a->notes->digest != b->notes->digest;
}

static const char *conflict_between(const rk_posted *a, const rk_posted *b) {
    const char *conflict = rk_signature_conflict(&a->entry->signature, &b->entry->signature);
    return conflict ? conflict : move_other_parameters(a, b) ? "parameters" : NULL;
}

// The lowest such sender, and its lowest such receiver. The members that have not come yet cannot
// make up for it.
static void compare_splits(match *found) {
    const rk_posted *end = found->sides + found->count;
    for (const rk_posted *from = found->sides; from < end; from++)
        for (const rk_posted *to = found->sides; from->splits && to < end; to++)
            if (to->splits && rk_elements_with(from->splits, to->splits->member).sent !=
                                  rk_elements_with(to->splits, from->splits->member).expected) {
                found->conflict = "splits";
                found->sender = from;
                found->receiver = to;
                return;
            }
}

static match match_at(const rk_posted *first, const rk_posted *end) {
    match found = {.sides = first, .step = first->step, .index = first->index};
    for (const rk_posted *side = first; side < end && compare_matches(first, side) == 0; side++) {
        found.count++;
        found.conflict = found.conflict ? found.conflict : conflict_between(first, side);
        found.step = side->step < found.step ? side->step : found.step;
        found.index = side->index < found.index ? side->index : found.index;
    }
    if (!found.conflict)
        compare_splits(&found);
    return found;
}

static bool differ(const void *user, const void *entry, const void *other) {
    (void)user;
    return conflict_between(entry, other) != NULL;
}

static void say_call(rk_finding *finding, const void *user, const void *entry) {
    (void)user;
    rk_say_call(finding, entry);
}

static void say_parameters(rk_finding *finding, const rk_posted *a, const rk_posted *b) {
    if (a->entry->signature.op != b->entry->signature.op)
        return;
    rk_say_lacking_parameters(finding, a, b);
    rk_say_lacking_parameters(finding, b, a);
    if (finding->tensor.text[0])
        finding->usual_cause = "FSDP needs every rank to run the same modules and to give the same "
                               "parameters a gradient, so a branch or an expert that only some "
                               "ranks take usually causes this.";
}

// "3 rows (12 elements)".
static rk_label split_label(int64_t rows, int64_t row_length) {
    rk_label elements = rk_count_label(rows * row_length, "element");
    return row_length == 1
               ? elements
               : rk_label_of("%s (%s)", rk_count_label(rows, "row").text, elements.text);
}

static void describe_splits(const match *wrong, rk_finding *finding) {
    const rk_posted *from = wrong->sender;
    const rk_posted *to = wrong->receiver;
    rk_label sent = split_label(rk_rows_with(from->splits, to->splits->member).sent,
                                from->splits->row_length.sent);
    rk_label expected = split_label(rk_rows_with(to->splits, from->splits->member).expected,
                                    to->splits->row_length.expected);
    rk_finding_say(finding,
                   "collective %" PRId64 " of group %s differs in splits: rank %d sends %s to rank "
                   "%d, which expects %s",
                   finding->sequence, finding->group, from->rank, sent.text, to->rank,
                   expected.text);
    for (const rk_posted *side = wrong->sides; side < wrong->sides + wrong->count; side++) {
        if (side != from && side != to)
            continue;
        rk_finding_add_rank(finding, side->rank);
        rk_finding_add_location(finding, side->entry->location);
        rk_finding_say(finding, "; rank %d posted ", side->rank);
        rk_say_call(finding, side);
    }
}

// False if memory ran out.
static bool describe(const rk_job_record *job, const match *wrong, rk_finding *finding) {
    const rk_ledger_entry *entry = wrong->sides[0].entry;
    rk_text_copy(finding->group, sizeof finding->group,
                 rk_record_group(job, entry->group)->about->name);
    finding->sequence = entry->sequence;
    finding->meeting = rk_match_id_of(&wrong->sides[0]);
    if (wrong->sender) {
        describe_splits(wrong, finding);
        return true;
    }
    rk_side *sides = calloc(wrong->count + 1, sizeof *sides);
    if (!sides)
        return false;
    for (int i = 0; i < wrong->count; i++) {
        sides[i] = (rk_side){&wrong->sides[i], wrong->sides[i].rank};
        rk_finding_add_location(finding, wrong->sides[i].entry->location);
    }
    rk_label group = rk_label_of("group %s", finding->group);
    rk_mismatch mismatch = {
        .is_collective = rk_is_collective(entry->signature.op),
        .group = group.text,
        .conflict = wrong->conflict,
        .sides = sides,
        .count = wrong->count,
        .lists_others = wrong->count <= RK_MAX_FINDING_RANKS,
        .differ = differ,
        .say_call = say_call,
    };
    if (job->traits.has_user_call_sites && entry->signature.roster.size > 0) {
        mismatch.noun = "call";
        mismatch.group = "new_group";
        finding->usual_cause = "Every rank must call new_group for every group, in the same order, "
                               "even for the groups that it does not belong to.";
    }
    rk_named_calls calls = rk_describe_mismatch(finding, &mismatch);
    if (calls.count > 1)
        say_parameters(finding, calls.entries[0], calls.entries[1]);
    free(sides);
    return true;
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
        qsort(all.items, all.count, sizeof(rk_posted), by_match_and_rank);

    match first = {0};
    for (int i = 0; i < all.count;) {
        match next = match_at(&all.items[i], &all.items[all.count]);
        bool earlier = !first.conflict || next.step < first.step ||
                       (next.step == first.step && next.index < first.index);
        if (next.conflict && earlier)
            first = next;
        i += next.count;
    }
    bool has_memory = true;
    if (first.conflict && rk_finding_claim(finding, RK_COLLECTIVE_MISMATCH, first.step))
        has_memory = describe(job, &first, finding);
    free(all.items);
    return has_memory ? RK_OK : rk_error_no_memory(error);
}
