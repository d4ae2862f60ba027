// The Python environment of a cell whose case pins packages.
#pragma once

#include "harness/case/pins.h"
#include "harness/pytorch/exec/job.h"

// What the cells of a session share. Zeroed, it installs nothing.
typedef struct {
    bool may_install;
    bool is_offline; // once the index has not answered, it is not asked for sizes again
} rk_installer;

typedef struct {
    const rk_case_pins *pins;
    rk_variant variant;
    const char *title;   // that names the cell
    const char *prepare; // the command that would install them
} rk_environment_request;

// What a job that has entered it points into. Zeroed, it is closed.
typedef struct {
    json_t *versions; // {NAME: VERSION} of "python" and of each distribution in it
    rk_path python;
    RK_ARRAY(const char *) words;
    rk_variables variables;
} rk_pinned_environment;

// Builds it if that is needed and allowed, and says so on standard error. Then it changes the job
// to run in it. RK_UNSUPPORTED if it cannot be had now, and RK_INVALID if it cannot be built. Close
// it after the job, whether or not this succeeds.
rk_status rk_enter_environment(rk_pinned_environment *environment, rk_installer *installer,
                               const rk_environment_request *request, rk_command_job *job,
                               rk_error *error);
void rk_pinned_environment_close(rk_pinned_environment *environment);
