#include "harness/pytorch/exec/job.h"

#include <poll.h>

#include "harness/base/descendants.h"
#include "harness/pytorch/exec/job_monitor.h"
#include "harness/pytorch/exec/start_ranks.h"
#include "runtime/base/clock.h"

#define SECONDS_OF_IDLENESS 3.0
#define SECONDS_IN_THE_BACKGROUND 60.0

static rk_status confine(const rk_command_job *job, const char *channel,
                         rk_confinement *confinement, rk_error *error) {
    rk_path scratch = rk_path_of("%s/run", job->host->reaper.folder.text);
    rk_confinement_request request = {scratch.text, channel, job->folder, job->words};
    rk_status status = rk_confinement_open(confinement, &request, error);
    return job->host->allows_unconfined ? RK_OK : status;
}

rk_status rk_warm_up_extra_runs(rk_command_job *job, rk_error *error) {
    rk_confinement confinement;
    rk_status status = confine(job, NULL, &confinement, error);
    bool can_fork = status == RK_OK && rk_can_fork_into(&confinement.entry);
    rk_confinement_close(&confinement);
    if (can_fork && !job->is_warm && rk_warm_up(job, true, error) != RK_OK) {
        job->is_warm = false; // they can still start cold
        return error->status == RK_ABORTED ? RK_ABORTED : RK_OK;
    }
    return status;
}

// What the command has left in the background may still be writing, as when it compresses a log. A
// server would never end, but it is idle. Returns those that are left.
static rk_descendants await_background(const rk_job_host *host) {
    double start = rk_now();
    double busy_at = start;
    rk_descendants left = {0};
    for (int milliseconds = 1;; milliseconds += milliseconds < 100 ? milliseconds : 0) {
        int64_t ticks = left.ticks;
        left =
            rk_descendants_of(host->reaper.process, host->fork_servers.processes, RK_FORK_SERVERS);
        busy_at = left.ticks != ticks ? rk_now() : busy_at;
        if (left.count == 0 || rk_now() - busy_at >= SECONDS_OF_IDLENESS ||
            rk_now() - start >= SECONDS_IN_THE_BACKGROUND ||
            poll(&(struct pollfd){host->signals, POLLIN, 0}, 1, milliseconds) > 0)
            return left;
    }
}

static void let_background_finish(const rk_job_host *host, rk_job_log *log) {
    rk_descendants left = await_background(host);
    if (left.count > 0)
        log->left_running = left.count > 1
                                ? rk_label_of("%s and %d more", left.name.text, left.count - 1)
                                : left.name;
}

rk_status rk_warm_up(rk_command_job *job, bool is_wanted, rk_error *error) {
    rk_job_host *host = job->host;
    job->is_warm = is_wanted && rk_can_start_warm(job->words);
    rk_fork_server_request request = {job->words[0], job->folder,   host->probe.text,
                                      &host->reaper, host->signals, job->variables};
    return job->is_warm ? rk_fork_servers_prepare(&host->fork_servers, &request, error) : RK_OK;
}

rk_status rk_run_command_job(const rk_command_job *job, rk_job_log *log, rk_error *error) {
    rk_job_host *host = job->host;
    rk_channel channel;
    rk_confinement confinement = {0};
    pid_t processes[RK_MAX_COMMAND_WORLD] = {0};
    *log = (rk_job_log){0};
    rk_status status =
        rk_channel_open(&channel, rk_path_of("%s/channel", host->reaper.folder.text), error);
    if (status == RK_OK && job->extra)
        status = confine(job, channel.path.text, &confinement, error);
    if (status == RK_OK)
        status = rk_start_ranks(job, channel.path.text, &confinement.entry, processes, error);
    if (status == RK_OK)
        status = rk_watch_job(job, processes, &channel, log, error);
    if (status == RK_OK && log->has_ended_by_itself && !job->extra)
        let_background_finish(host, log);
    log->could_not_write = confinement.entry.kind == RK_LANDLOCK;
    rk_reaper_end_all(&host->reaper, host->fork_servers.processes);
    rk_confinement_close(&confinement);
    rk_channel_close(&channel);
    return status;
}
