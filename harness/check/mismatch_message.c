#include "harness/check/mismatch_message.h"

#include <inttypes.h>

// Names the call of the first remaining side, and removes the sides that agree with it.
static void name_next_call(rk_finding *finding, const rk_mismatch *mismatch,
                           rk_named_calls *calls) {
    const void *entry = mismatch->sides[0].entry;
    rk_rank_list ranks = {0};
    int left = 0;
    for (int i = 0; i < calls->others; i++) {
        rk_side side = mismatch->sides[i];
        if (mismatch->differ(mismatch->user, entry, side.entry)) {
            mismatch->sides[left++] = side;
            continue;
        }
        rk_rank_list_add(&ranks, side.rank);
        if (mismatch->count <= RK_MAX_FINDING_RANKS ||
            ranks.count <= RK_MAX_FINDING_RANKS / RK_MAX_NAMED_CALLS)
            rk_finding_add_rank(finding, side.rank);
    }
    rk_finding_say(finding, "%s %s posted ", calls->count ? ";" : ":",
                   rk_rank_list_label(&ranks).text);
    mismatch->say_call(finding, mismatch->user, entry);
    calls->entries[calls->count++] = entry;
    calls->lone_rank = ranks.count == 1 ? ranks.first : calls->lone_rank;
    calls->others = left;
}

rk_named_calls rk_describe_mismatch(rk_finding *finding, const rk_mismatch *mismatch) {
    const char *noun = mismatch->is_collective ? "collective" : "message";
    rk_finding_say(finding, "%s %" PRId64 " of %s differs in %s",
                   mismatch->noun ? mismatch->noun : noun, finding->sequence, mismatch->group,
                   mismatch->conflict);
    rk_named_calls calls = {.lone_rank = -1, .others = mismatch->count};
    while (calls.others > 0 && calls.count < RK_MAX_NAMED_CALLS)
        name_next_call(finding, mismatch, &calls);
    for (int i = 0; mismatch->lists_others && i < calls.others; i++)
        rk_finding_add_rank(finding, mismatch->sides[i].rank);
    rk_sort_ranks(finding->ranks, finding->rank_count);
    return calls;
}
