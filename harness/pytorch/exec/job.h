// One run of a command: started on several ranks as torchrun would, or once if it is a launcher,
// and watched until it ends or shows a finding.
#pragma once

#include "harness/pytorch/exec/fork_server.h"
#include "harness/pytorch/exec/gpus.h"
#include "harness/pytorch/exec/job_log.h"

// What all the runs of a session share.
typedef struct {
    rk_reaper reaper;
    rk_path probe; // where it is unpacked
    rk_fork_servers fork_servers;
    int signals; // a run fails with RK_ABORTED once this is readable
    bool allows_unconfined;
    rk_job_gpus gpus;
} rk_job_host;

typedef struct {
    rk_job_host *host;
    const char *const *words;
    const char *const *variables; // more for its environment, as NAME=VALUE, up to a NULL; or NULL
    const char *folder;           // NULL for ours
    int world_size;               // 0 if the command starts its own ranks
    bool is_warm;                 // whether the fork servers are ready for it
    unsigned checks_off;
    rk_virtual_gpus virtual_gpus;
    double timeout;  // 0 for none
    rk_path outputs; // the folder for what it prints, as an absolute path; it is made

    // Of an extra run, which is confined, and is ended once all its ranks have paused: a JSON
    // object for the probe, whose "purpose" names the package that observes the run. Otherwise
    // NULL.
    const char *extra;
    rk_observer observer;
} rk_command_job;

// Sets `is_warm`, if that is wanted and the command allows it, and has the fork servers ready.
rk_status rk_warm_up(rk_command_job *job, bool is_wanted, rk_error *error);

// No process of the job outlives the call. Close the log whether or not it succeeds. RK_UNSUPPORTED
// if an extra run cannot be confined, and then nothing has run.
rk_status rk_run_command_job(const rk_command_job *job, rk_job_log *log, rk_error *error);

// Importing torch is most of an extra run's time, so they start warm wherever they can. Fails as
// such a run would, if it cannot be confined.
rk_status rk_warm_up_extra_runs(rk_command_job *job, rk_error *error);
