#include "harness/diagnose/snapshot_checks.h"

#include <string.h>

#include "harness/diagnose/findings.h"
#include "harness/diagnose/missing_evidence.h"
#include "harness/diagnose/next_time.h"
#include "harness/diagnose/rank_classes.h"
#include "harness/diagnose/rank_states.h"
#include "harness/diagnose/suspects.h"

// So that the message stands by itself. That of a mismatch or a cycle has said it all.
static void add_evidence(rk_diagnosis *diagnosis) {
    enum { MOST_NAMED = 4 };
    rk_finding *finding = &diagnosis->finding;
    diagnosis->summary_length = (int)strlen(finding->message);
    if (finding->kind == RK_COLLECTIVE_MISMATCH || finding->is_cycle)
        return;
    for (int i = 0; i < diagnosis->classes.count && i < MOST_NAMED; i++) {
        const rk_rank_class *alike = &diagnosis->classes.items[i];
        rk_label ranks = rk_ranks_label(alike->ranks.items, alike->ranks.count);
        size_t length = strlen(finding->message) + strlen(ranks.text) + strlen(alike->evidence);
        if (alike->role == RK_ROLE_SUSPECT && length + sizeof ";  " <= sizeof finding->message)
            rk_finding_say(finding, "; %s %s", ranks.text, alike->evidence);
    }
}

static bool judge(rk_snapshot_index *index) {
    rk_find_failures(index);
    if (!rk_find_mismatches(index))
        return false;
    rk_find_rank_states(index);
    rk_waits waits;
    bool sound = rk_find_waits(index, &waits) && rk_find_suspects(&waits) && rk_fold_ranks(&waits);
    if (sound) {
        rk_describe_hang(&waits);
        add_evidence(index->diagnosis);
        rk_note_missing_evidence(index);
        rk_advise_next_time(index);
    }
    rk_waits_close(&waits);
    return sound;
}

rk_status rk_diagnose(const rk_snapshot *snapshot, rk_diagnosis *diagnosis, rk_error *error) {
    *diagnosis = (rk_diagnosis){.has_only_logs = snapshot->has_logs && !snapshot->has_dumps,
                                .has_ranks_behind = snapshot->has_ranks_behind};
    rk_snapshot_index index;
    bool sound = rk_snapshot_index_open(&index, snapshot, diagnosis);
    for (int rank = 0; sound && rank < snapshot->ranks.count; rank++)
        sound = snapshot->ranks.items[rank].source != RK_NO_SOURCE ||
                RK_PUSH(&diagnosis->missing, rank);
    sound = sound && judge(&index);
    rk_snapshot_index_close(&index);
    return sound ? RK_OK : rk_error_no_memory(error);
}
