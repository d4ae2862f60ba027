#include "harness/launch/restart.h"

#include <limits.h>
#include <stdlib.h>

// The earliest step among the changes that have yet to be taken; INT_MAX if there are none.
static int next_step(const rk_job_record *job, const int *taken) {
    int step = INT_MAX;
    for (int rank = 0; rank < job->world_size; rank++) {
        const rk_rank_record *record = &job->ranks[rank];
        if (taken[rank] < record->stored.count && record->stored.items[taken[rank]].step < step)
            step = record->stored.items[taken[rank]].step;
    }
    return step;
}

static bool take_changes(const rk_rank_record *rank, int step, int *taken,
                         rk_storage_log *storage) {
    for (; *taken < rank->stored.count && rank->stored.items[*taken].step <= step; ++*taken) {
        const rk_stored_file *file = &rank->stored.items[*taken];
        if (!rk_storage_log_add(storage, file->about, file->bytes))
            return false;
    }
    return true;
}

// Step after step, and within one rank after rank, since the order in which their events arrived is
// a matter of timing.
static rk_status gather_storage(const rk_job_record *job, rk_storage_log *storage,
                                rk_error *error) {
    int *taken = calloc(job->world_size, sizeof *taken); // of each rank's changes
    bool has_memory = taken != NULL;
    for (int step = 0; has_memory && (step = next_step(job, taken)) < INT_MAX;)
        for (int rank = 0; has_memory && rank < job->world_size; rank++)
            has_memory = take_changes(&job->ranks[rank], step, &taken[rank], storage);
    free(taken);
    return has_memory ? RK_OK : rk_error_no_memory(error);
}

bool rk_prepare_restart(rk_journal *journal, int ranks, rk_storage_log *storage) {
    if (!rk_journal_ended_with(journal, RK_EVENT_FAULT))
        return false;
    rk_job_record job;
    rk_error error = {0};
    bool restarts = rk_record_open(&job, ranks, &error) == RK_OK &&
                    rk_journal_read_current(journal, &job, &error) == RK_OK &&
                    (job.fault.kind == RK_KILL ||
                     (job.fault.kind == RK_SIGNAL && rk_record_ended_well(&job))) &&
                    gather_storage(&job, storage, &error) == RK_OK;
    if (error.status != RK_OK)
        rk_journal_abandon(journal, &error, RK_ENDS_THE_TASK);
    rk_record_close(&job);
    return restarts;
}
