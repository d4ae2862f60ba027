// Worker processes, and the watchdog over them. A task that crashes or never ends costs its
// worker, and nothing else.
#pragma once

#include "harness/launch/journal.h"

typedef struct {
    int64_t task;
    const rk_journal *journal; // valid for the call
    rk_interruption interruption;
    double seconds;
} rk_task_end;

typedef struct {
    int64_t tasks;
    int workers;
    double timeout; // seconds a task; 0 for no limit
    size_t journal_bytes;

    // Runs in a worker, which has a copy of the supervisor's memory as it was at the start.
    void (*work)(void *user, int64_t task, rk_journal *journal);
    // Optional. Runs first in a worker, which is one of `workers`. Its replacement has the same
    // index.
    void (*enlist)(void *user, int workers, int index);
    // Optional. Runs in a worker that is no longer needed, to end what its tasks left running.
    void (*retire)(void *user);
    // These run in the supervisor, and stop the pool by failing. `tick` is optional, and runs after
    // each round of collecting, at least every 20 ms.
    rk_status (*collect)(void *user, const rk_task_end *end, rk_error *error);
    rk_status (*tick)(void *user, rk_error *error);
    void *user;
} rk_pool;

// No worker outlives the call, or the supervisor. SIGINT, SIGTERM and SIGHUP stop the pool with
// RK_ABORTED, and are left pending and blocked, so that the caller can put its work away first.
// So does SIGPIPE, if the caller has blocked it.
rk_status rk_pool_run(const rk_pool *pool, rk_error *error);

// Blocks those three signals, and returns a descriptor that is readable while one is pending; or
// -1.
int rk_hold_signals(void);

// Lets a signal that stopped a pool take its course.
void rk_deliver_pending_signal(void);

// The cores that this process may use.
int rk_available_cores(void);
