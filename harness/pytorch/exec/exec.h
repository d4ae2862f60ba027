// Running the cells of cases that are commands, one at a time.
#pragma once

#include "harness/case/command.h"
#include "harness/launch/cell.h"

typedef struct {
    const char *logs;       // the folder for the ranks' output; made when it is needed
    bool warm;              // whether to fork the ranks from a Python that has imported torch
    bool allows_unconfined; // whether to make extra runs where they cannot be confined
} rk_exec_settings;

#define RK_DEFAULT_LOGS "rankle-logs"

// What outlasts a plan: the reaper, the probe's files, and the fork servers.
typedef struct rk_exec_session rk_exec_session;

// Close it whether or not this succeeds. Closing NULL does nothing. From here on, the signals that
// stop a pool are held.
rk_status rk_exec_open(rk_exec_session **session, rk_exec_settings settings, rk_error *error);
void rk_exec_close(rk_exec_session *session);

// As rk_launch_plan, for a plan of commands. The launch's platform, workers and tick are not used,
// and a timeout of 0 is none. A cell's world size is its topology's.
rk_status rk_exec_plan(rk_exec_session *session, const rk_launch *launch, rk_error *error);

// Whether a line came on standard input, and not its end or a signal.
bool rk_exec_await_enter(const rk_exec_session *session);
