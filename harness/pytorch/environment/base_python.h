// The base of an environment: a Python that is installed already, and its PyTorch.
#pragma once

#include "harness/pytorch/environment/tool.h"

// Zeroed, it is closed. Distributions are named as by rk_pin_name.
typedef struct {
    const char *executable, *version;
    json_t *installed; // {NAME: VERSION} of all its distributions
    json_t *torch;     // {NAME: [PATH]}: the top-level files of PyTorch and of all that it requires
    json_t *owner;
} rk_base_python;

// Asks the program `python`, in the job's folder and with its variables. RK_UNSUPPORTED if it does
// not answer. Close the base whether or not this succeeds.
rk_status rk_base_python_open(rk_base_python *base, const rk_command_job *job, const char *python,
                              rk_error *error);
void rk_base_python_close(rk_base_python *base);
