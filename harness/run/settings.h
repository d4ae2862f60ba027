// How to run a matrix: all that the command line says about that. Zeroed, it has the defaults.
#pragma once

#include "harness/launch/runner.h"

typedef struct {
    rk_runner_settings runner;
    bool fails_on_skip;
    const char *trace; // the file for the ranks' timelines, or NULL

    // What is stored with the run.
    const char *const *command_line; // up to a NULL
    const char *label;               // or NULL
    bool is_rerun;                   // of another run's failures
} rk_run_settings;
