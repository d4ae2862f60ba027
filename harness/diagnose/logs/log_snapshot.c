#include "harness/diagnose/logs/log_snapshot.h"

static bool add_ranks_that_wrote(rk_assembly *assembly) {
    const rk_interned *sightings = &assembly->log->sightings;
    if (assembly->numbering == RK_GROUP_RANKS)
        return true;
    bool sound = rk_widen_world(assembly->snapshot, assembly->world);
    for (int rank = 0; sound && rank < assembly->log->ras.gpus; rank++)
        sound = rk_logged_rank(assembly, rank);
    for (int i = 0; sound && i < sightings->count; i++) {
        const rk_sighting *seen = rk_interned_key(sightings, i);
        sound = !seen->is_global || rk_logged_rank(assembly, seen->origin.rank);
    }
    return sound;
}

// Only now is the size of the world known.
static bool fill_whole_groups(rk_snapshot *snapshot) {
    RK_EACH(group, snapshot->groups)
        for (int rank = group->members.count; group->is_default && rank < snapshot->ranks.count;
             rank++)
            if (!RK_PUSH(&group->members, rank))
                return false;
    return true;
}

static void add_notes(rk_assembly *assembly) {
    const rk_log_evidence *log = assembly->log;
    const rk_snapshot *snapshot = assembly->snapshot;
    if (snapshot->has_group_ranks)
        RK_NOTE_UNSEEN(assembly, "Global ranks. The ranks above are numbered within their groups, "
                                 "and the same number may stand for several processes.");
    else if (snapshot->has_timed_out && snapshot->failures.count == 0 && assembly->world > 0 &&
             !assembly->is_world_stated)
        RK_NOTE_UNSEEN(assembly,
                       "The size of the job. The highest rank in the logs is %d, and any rank "
                       "above it is silent.",
                       snapshot->ranks.count - 1);
    if (log->nccl_warning.text[0])
        RK_NOTE_UNSEEN(assembly, "Whether NCCL's warnings matter. The first is: %s",
                       log->nccl_warning.text);
    if (log->is_full)
        RK_NOTE_UNSEEN(assembly, "The last of the logs' ranks, errors or communicators: there are "
                                 "more of them than are kept.");
}

bool rk_add_log_to_snapshot(const rk_log_evidence *log, rk_snapshot *snapshot) {
    rk_assembly assembly;
    snapshot->has_logs = true;
    snapshot->has_timed_out |= log->has_timed_out;
    snapshot->era = log->era;
    bool sound = rk_assembly_open(&assembly, log, snapshot) && rk_add_failures(&assembly) &&
                 rk_add_watchdog_entries(&assembly) && rk_add_ras_entries(&assembly) &&
                 rk_add_nccl_entries(&assembly) && add_ranks_that_wrote(&assembly) &&
                 fill_whole_groups(snapshot);
    // The line that would have named an error has then been cut.
    snapshot->has_timed_out |=
        log->has_failed_work && snapshot->failures.count == 0 && !snapshot->secondary_error.what[0];
    if (sound)
        add_notes(&assembly);
    return sound;
}
