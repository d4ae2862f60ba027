#include "harness/pytorch/exec/job.h"

#include "harness/pytorch/exec/ranks.h"
#include "harness/pytorch/exec/watch.h"

static rk_status confine(const rk_command_job *job, const char *channel,
                         rk_confinement *confinement, rk_error *error) {
    rk_path scratch = rk_path_of("%s/scratch", job->host->reaper.folder.text);
    rk_confinement_request request = {scratch.text, channel, job->folder, job->words};
    rk_status status = rk_confinement_open(confinement, &request, error);
    return job->host->allows_unconfined ? RK_OK : status;
}

rk_status rk_try_confinement(const rk_command_job *job, rk_error *error) {
    rk_confinement confinement;
    rk_status status = confine(job, NULL, &confinement, error);
    rk_confinement_close(&confinement);
    return status;
}

rk_status rk_run_command_job(const rk_command_job *job, rk_job_log *log, rk_error *error) {
    rk_job_host *host = job->host;
    rk_channel channel;
    rk_confinement confinement = {0};
    pid_t processes[RK_MAX_COMMAND_WORLD] = {0};
    *log = (rk_job_log){0};
    rk_status status =
        rk_channel_open(&channel, rk_path_of("%s/channel", host->reaper.folder.text), error);
    if (status == RK_OK && job->extra_steps)
        status = confine(job, channel.path.text, &confinement, error);
    if (status == RK_OK)
        status = rk_start_ranks(job, channel.path.text, &confinement.entry, processes, error);
    if (status == RK_OK)
        status = rk_watch_job(job, processes, &channel, log, error);
    log->could_not_write = confinement.entry.kind == RK_LANDLOCK;
    rk_reaper_end_all(&host->reaper, host->fork_servers.processes);
    rk_confinement_close(&confinement);
    rk_channel_close(&channel);
    return status;
}
