// The keeper: a small process that runs a command, and leaves nothing of it behind.
//
// It has a session of its own and outlives its caller, so that it still cleans up after a SIGKILL.
// Once the command has ended, or the caller has let go or died, it ends every process that the
// command started, removes the command's private folder, and exits. Until then it keeps the
// caller's other files open, so whoever reads one of them to its end has waited for the clean-up.
#pragma once

#include <sys/types.h>

#include "runtime/base/error.h"

typedef struct {
    pid_t process;
    int lifeline; // becomes readable when the keeper has exited
    int log;      // the command's standard error; its standard output goes to ours
} rk_keeper;

typedef struct {
    char *const *arguments;
    // Runs in the command's process just before it starts, and points it at its private folder.
    void (*prepare)(const void *user, const char *folder);
    const void *user;
    double seconds_to_end; // by itself, once the caller has let go
    int file_to_close;     // one that the keeper must not hold
} rk_kept_command;

rk_status rk_keeper_start(rk_keeper *keeper, const rk_kept_command *command, rk_error *error);

// Gives the command a moment to end by itself, and returns once all is gone. `log` gets the start
// of its standard error, on one line. The result is the signal by which something else ended it, or
// 0.
int rk_keeper_end(rk_keeper *keeper, char *log, size_t log_size);
