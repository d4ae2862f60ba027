#include "harness/diagnose/snapshot_checks.h"

#include "harness/diagnose/missing_evidence.h"

rk_status rk_diagnose(const rk_snapshot *snapshot, rk_diagnosis *diagnosis, rk_error *error) {
    *diagnosis = (rk_diagnosis){0};
    rk_snapshot_index index;
    bool sound = rk_snapshot_index_open(&index, snapshot, diagnosis);
    for (int rank = 0; sound && rank < snapshot->ranks.count; rank++)
        sound = snapshot->ranks.items[rank].present || RK_PUSH(&diagnosis->missing, rank);
    if (sound)
        rk_note_missing_entries(&index);
    sound = sound && rk_find_mismatch(&index) &&
            (diagnosis->finding.kind != RK_NO_FINDING || rk_find_deadlock(&index));
    if (sound) {
        rk_note_missing_group_facts(&index);
        rk_note_missing_fields(&index);
    }
    rk_snapshot_index_close(&index);
    return sound ? RK_OK : rk_error_no_memory(error);
}
