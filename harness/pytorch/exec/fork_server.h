// Pythons that have imported torch, from which warm ranks are forked in milliseconds.
#pragma once

#include "harness/base/reaper.h"
#include "harness/pytorch/confinement/confinement.h"

// Forks share their parent's hash seed, which would hide a bug that depends on the order of a set.
// So neighbouring ranks have different parents.
enum { RK_FORK_SERVERS = RK_MOST_SPARED };

// Zeroed, none is running.
typedef struct {
    rk_path python, folder; // that they were started with
    uint64_t variables;     // a hash of those
    pid_t processes[RK_FORK_SERVERS];
    int sockets[RK_FORK_SERVERS];
} rk_fork_servers;

// Whether the command is `python [-u] SCRIPT ...` or `python [-u] -m MODULE ...`.
bool rk_can_start_warm(const char *const *words);

// A fork can enter an overlay, but only a new program can be put under Landlock's filter.
bool rk_can_fork_into(const rk_confinement_entry *confinement);

typedef struct {
    const char *python;
    const char *folder; // NULL for ours
    const char *probe;  // where it is unpacked
    rk_reaper *reaper;
    int signals; // RK_ABORTED if this becomes readable first
    // The job's own. Python and torch read their variables as they start, which a fork does not.
    const char *const *variables;
} rk_fork_server_request;

// Has them ready, which takes seconds unless they are already.
rk_status rk_fork_servers_prepare(rk_fork_servers *servers, const rk_fork_server_request *wanted,
                                  rk_error *error);
void rk_fork_servers_close(rk_fork_servers *servers, rk_reaper *reaper);

// As rk_reaper_start, for a request whose data is the entry of a confinement, if only an empty one.
rk_status rk_fork_rank(rk_fork_servers *servers, int rank, const rk_process_request *request,
                       pid_t *process, rk_error *error);
