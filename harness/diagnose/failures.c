// A rank's own exception or death, which outranks the waits and timeouts that follow from it.
#include "harness/diagnose/findings.h"

void rk_find_failures(rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    rk_finding *finding = &index->diagnosis->finding;
    if (snapshot->failures.count == 0)
        return;
    const rk_snapshot_failure *first = &snapshot->failures.items[0];
    *finding = (rk_finding){.kind = first->is_crash ? RK_CRASH : RK_ERROR};
    RK_EACH(failure, snapshot->failures) {
        rk_finding_add_location(finding, failure->location.text);
        if (failure->rank < 0 || index->facts[failure->rank].failure)
            continue;
        index->facts[failure->rank].failure = failure;
        rk_suspect(&index->facts[failure->rank], RK_FOR_FAILURE, NULL);
    }
    rk_rank_list failed = {0};
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (index->facts[rank].failure) {
            rk_rank_list_add(&failed, rank);
            rk_finding_add_rank(finding, rank);
        }
    rk_finding_say(finding, "%s failed%s",
                   (failed.count ? rk_rank_list_label(&failed) : rk_failed_process(first)).text,
                   snapshot->has_timed_out ? " first, and the timeouts follow from that" : "");
    if (first->rank < 0)
        rk_finding_say(finding, "; %s %s", failed.count ? rk_failed_process(first).text : "it",
                       rk_failure_text(first).text);
}
