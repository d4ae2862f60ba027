// The reaper: a small process that starts other programs, and leaves nothing of them behind.
//
// It has a session of its own and adopts orphans, so no descendant escapes it, and it outlives us.
// Once we let go or die, SIGKILL included, it ends them all, removes its folder, and exits. Until
// then it keeps our other files open, so whoever reads one to its end has waited for the clean-up.
#pragma once

#include "harness/base/process.h"

// Zeroed, there is none.
typedef struct {
    pid_t process;
    int requests;
    int exits;      // readable when one of its children has exited, or its launcher
    rk_path folder; // private and temporary; absolute, and without links
} rk_reaper;

// Close it whether or not this succeeds.
rk_status rk_reaper_open(rk_reaper *reaper, rk_error *error);

// Returns once all is gone, with the signal by which something else had ended its launcher, or 0.
int rk_reaper_close(rk_reaper *reaper);

// As rk_start_process, but the process is the reaper's child.
rk_status rk_reaper_start(rk_reaper *reaper, const rk_process_request *request, pid_t *process,
                          rk_error *error);

typedef struct {
    pid_t process; // 0 if none has exited
    int wait_status;
} rk_process_exit;

// Takes the next exit of a child, adopted ones included. It never waits.
rk_status rk_reaper_take_exit(rk_reaper *reaper, rk_process_exit *exit, rk_error *error);

enum { RK_MOST_SPARED = 2 };

// Returns once all its descendants but these have ended. Exits that were not taken are dropped.
void rk_reaper_end_all(rk_reaper *reaper, const pid_t spared[RK_MOST_SPARED]);
