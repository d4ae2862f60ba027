// A runner runs the cells of a plan and hands back what they left. It judges nothing.
//
// There is one for the cases of the reference runtime, and one for those that are commands.
#pragma once

#include "harness/check/check.h"
#include "harness/launch/platform.h"
#include "harness/plan/plan.h"

// What the user has chosen. Zeroed, it has the defaults.
typedef struct {
    rk_platform_choice platform; // each plan has its own backend and device
    bool may_lack;   // whether a platform that cannot be had gives skips, and not a failure
    int workers;     // cells at once; 0 for as many as suit the platform
    double timeout;  // seconds per cell
    bool is_untimed; // whether commands have no limit by default

    // For commands.
    const char *logs;       // the folder for what their ranks print
    bool warm;              // whether to fork the ranks from a Python that has imported torch
    bool allows_unconfined; // whether to make extra runs where they cannot be confined
    bool may_install;       // the packages that a case pins
} rk_runner_settings;

// Which checks a command gave something to look at. The sets are of rk_command_check.
typedef struct {
    bool is_known;             // once it has run to its end
    unsigned applied, partial; // the second is within the first
    char gaps[16384];          // "CHECK: reason" for each, with "; " between
    int steps, compared_steps; // that it took, and that were held against the reference
} rk_job_coverage;

// Of a command. Each is empty if there is nothing to say.
typedef struct {
    rk_job_coverage coverage;
    rk_label pytorch;      // the version that it imported
    rk_label left_running; // its processes that had to be killed after it had ended
    bool wants_cuda;       // it seems to have failed or quit for want of that
    char logs[512];        // the folder that has its ranks' output
    char *comparison;      // of two commands, as rk_result has it, or NULL; the runner owns it
    // {NAME: VERSION} of "python" and of the packages, if its case pins any; the runner owns it.
    struct json_t *packages;
} rk_command_facts;

// What one cell has left.
typedef struct {
    rk_cell cell;
    rk_evidence evidence;
    // Unless its status is RK_OK, why there is no evidence. RK_UNSUPPORTED asks for a skip.
    rk_error obstacle;
    double seconds;
    rk_job_cost cost; // of the variant alone
    bool shared_gpus; // by --share-gpus
    rk_command_facts command;
} rk_cell_run;

typedef struct {
    const rk_plan *plan;
    rk_platform platform;
    rk_runner_settings settings;

    // Either stops the plan by failing. Cells may end in any order. `tick` is optional, and says
    // that time has passed; with `is_idle`, that it will not be called again for a while.
    rk_status (*on_cell)(void *user, const rk_cell_run *run, rk_error *error);
    rk_status (*tick)(void *user, bool is_idle, rk_error *error);
    void *user;
} rk_launch;

// `*state` starts as NULL, and belongs to the runner. It serves any number of plans.
typedef struct {
    bool (*takes)(const rk_plan *plan); // NULL in the one that takes the rest
    // Finds the platform, and marks the pairings that it cannot take. Nothing has run yet.
    rk_status (*prepare)(void **state, const rk_runner_settings *settings, rk_plan *plan,
                         rk_platform *platform, rk_error *error);
    rk_status (*run)(void *state, const rk_launch *launch, rk_error *error);
    void (*close)(void *state); // NULL if it keeps no state
} rk_runner;
