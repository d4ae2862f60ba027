// Buffers that were used while an operation on them was in flight.
#include "harness/check/check.h"

static void check_rank(const rk_job_record *job, int rank, rk_finding *finding) {
    static const char *const verbs[] = {
        [RK_READS] = "read", [RK_WRITES] = "written", [RK_FREES] = "freed"};
    const rk_rank_record *record = &job->ranks[rank];
    const rk_race_event *race = record->race;
    if (!race || !rk_finding_claim(finding, RK_RACE, record->race_step))
        return;
    for (int other = rank; other < job->world_size; other++)
        if (job->ranks[other].race && job->ranks[other].race_step == record->race_step)
            rk_finding_add_rank(finding, other);

    const rk_ledger_entry *entry = record->ledger.items[race->ledger_index].entry;
    rk_text_copy(finding->group, sizeof finding->group,
                 rk_record_group(job, entry->group)->about->name);
    finding->sequence = entry->sequence;
    rk_finding_add_location(finding, race->location);
    rk_finding_add_location(finding, entry->location);
    rk_finding_say(finding,
                   "rank %d: %s was %s by %s at %s while in flight: %s, posted at %s, had not "
                   "been waited for",
                   rank, race->tensor.text, verbs[race->access], race->operation.text,
                   race->location, rk_signature_label(&entry->signature).text, entry->location);
}

void rk_check_races(const rk_job_record *job, rk_finding *finding) {
    for (int rank = 0; rank < job->world_size; rank++)
        check_rank(job, rank, finding);
}
