// Pythons that have imported torch, from which ranks are forked in milliseconds.
#pragma once

#include "harness/exec/process.h"
#include "runtime/base/path.h"

// Forks share their parent's hash seed, which would hide a bug that depends on the order of a set.
// So neighbouring ranks have different parents.
enum { RK_WARM_PARENTS = 2 };

// Zeroed, none is running.
typedef struct {
    rk_path python, folder; // that they were started with
    pid_t processes[RK_WARM_PARENTS];
    int sockets[RK_WARM_PARENTS];
} rk_warm_pythons;

// Whether the command is `python [-u] SCRIPT ...` or `python [-u] -m MODULE ...`.
bool rk_can_start_warm(const char *const *words);

// Has them ready for this command, which takes seconds unless they are already. RK_ABORTED if
// `signals` becomes readable first.
rk_status rk_warm_up(rk_warm_pythons *pythons, const char *const *words, const char *folder,
                     const rk_path *probe, int signals, rk_error *error);

// As rk_start_process.
rk_status rk_fork_warm(rk_warm_pythons *pythons, int rank, const rk_process_request *request,
                       pid_t *process, rk_error *error);

void rk_warm_pythons_close(rk_warm_pythons *pythons);
