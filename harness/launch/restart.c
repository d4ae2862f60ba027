#include "harness/launch/restart.h"

// Rank after rank, since the order in which their events arrived is a matter of timing.
static rk_status gather_storage(const rk_job_record *job, rk_storage_log *storage,
                                rk_error *error) {
    for (int rank = 0; rank < job->world_size; rank++)
        RK_EACH(file, job->ranks[rank].stored)
            if (!rk_storage_log_add(storage, file->about, file->bytes))
                return rk_error_no_memory(error);
    return RK_OK;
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
