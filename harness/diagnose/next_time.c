#include "harness/diagnose/next_time.h"

#include <string.h>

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

// The Flight Recorder came with PyTorch 2.2, when NCCL_ variables of PyTorch's got their TORCH_.
static void advise_on_recording(const rk_snapshot *snapshot, rk_sentences *advice) {
    if (snapshot->era == RK_TORCH_1)
        rk_add_sentence(advice, "Set NCCL_DESYNC_DEBUG=1 and NCCL_ASYNC_ERROR_HANDLING=1, so that "
                                "a timeout names the ranks that have not joined. This PyTorch has "
                                "no Flight Recorder, which came with 2.2.");
    else
        rk_add_sentence(
            advice,
            "Set TORCH_NCCL_TRACE_BUFFER_SIZE=2000%s, TORCH_NCCL_DUMP_ON_TIMEOUT=1 and "
            "TORCH_NCCL_DEBUG_INFO_TEMP_FILE=DIR/rank_, with a folder that all hosts "
            "share. Each rank then dumps its last collectives at a timeout, for "
            "`rankle diagnose DIR`.",
            snapshot->era == RK_TORCH_2_2 ? "" : " (TORCH_FR_BUFFER_SIZE in newer releases)");
}

// Dumps are written only at a timeout, so they are of no use for a job that ends without one.
static void advise_on_logs(const rk_snapshot *snapshot, rk_finding_kind kind,
                           rk_sentences *advice) {
    bool has_failed = kind == RK_ERROR || kind == RK_CRASH;
    bool may_hang = !has_failed || snapshot->has_timed_out;
    if (strstr(snapshot->secondary_error.what, "gloo"))
        rk_add_sentence(advice, "For gloo, which NCCL's settings do not reach, set "
                                "TORCH_DISTRIBUTED_DEBUG=DETAIL: each collective then names the "
                                "ranks that have not come, or whose calls differ.");
    if (may_hang)
        advise_on_recording(snapshot, advice);
    rk_add_sentence(advice, "Set NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL,NET, so that the "
                            "log has every call of every rank, and the network's warnings.");
    rk_add_sentence(advice, "Give the whole log of every host. With `torchrun --tee 3` each line "
                            "names its writer; under Ray, set RAY_DEDUP_LOGS=0.");
    if (has_failed)
        rk_add_sentence(advice, "Look in `dmesg` on each host for a process that was killed for "
                                "lack of memory, and for a GPU's Xid errors.");
    if (may_hang)
        rk_add_sentence(advice,
                        "While the job hangs, run `py-spy dump --pid PID` on each rank, and "
                        "with NCCL 2.24 or later `ncclras -v` twice, a minute apart.");
}

void rk_advise_next_time(const rk_snapshot_index *index) {
    rk_diagnosis *diagnosis = index->diagnosis;
    rk_finding_kind kind = diagnosis->finding.kind;
    if (diagnosis->suspects.count > 0)
        return;
    // A log without a finding gets advice too, since a job can hang and log nothing.
    if (!index->snapshot->has_dumps)
        advise_on_logs(index->snapshot, kind, &diagnosis->next_time);
    else if (diagnosis->waiting.count > 0 && kind != RK_COLLECTIVE_MISMATCH)
        advise_on_dumps(index, &diagnosis->next_time);
}
