#include "harness/diagnose/next_time.h"

static void advise_on_dumps(const rk_snapshot_index *index, rk_sentences *advice) {
    const rk_snapshot *snapshot = index->snapshot;
    bool has_only_open = false;
    RK_EACH(rank, snapshot->ranks)
        has_only_open |= rank->has_only_open;
    bool has_streams = false;
    bool has_starts = false;
    for (int group = 0; group < snapshot->groups.count; group++) {
        has_streams |= snapshot->groups.items[group].is_ordered;
        has_starts |= index->progress[group].started > 0;
    }
    if (index->diagnosis->missing.count > 0)
        rk_add_sentence(advice, "Point TORCH_FR_DUMP_TEMP_FILE at a folder that all hosts share, "
                                "or collect the dumps from every host.");
    if (has_only_open)
        rk_add_sentence(advice, "Dump with onlyActive=False, or TORCH_INCLUDE_ONLY_ACTIVE=0, so "
                                "that calls which one side has finished can be compared.");
    if (has_streams && !has_starts)
        rk_add_sentence(advice, "Set TORCH_NCCL_ENABLE_TIMING=1, so that the dumps show which "
                                "GPUs have started an operation.");
    if (has_streams)
        rk_add_sentence(advice, "Set NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL,NET, and give "
                                "the log too: it has the roots, and the network's warnings.");
}

void rk_advise_next_time(const rk_snapshot_index *index) {
    rk_diagnosis *diagnosis = index->diagnosis;
    if (diagnosis->suspects.count > 0 || diagnosis->waiting.count == 0 ||
        diagnosis->finding.kind == RK_COLLECTIVE_MISMATCH)
        return;
    advise_on_dumps(index, &diagnosis->next_time);
}
