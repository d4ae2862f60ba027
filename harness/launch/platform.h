// What a job runs on: a backend and a device.
#pragma once

#include "harness/launch/journal.h"

typedef struct {
    const char *backend, *device;
    rk_status (*run)(const rk_job *job, rk_error *error);
    rk_driver driver;
} rk_platform;

// `sim` and `cpu`.
rk_platform rk_default_platform(void);

// NULL names the default. RK_INVALID for an unknown name, and RK_SYSTEM for one that cannot be
// had here.
rk_status rk_find_platform(const char *backend, const char *device, rk_platform *platform,
                           rk_error *error);

// Runs a job as one pass of a journal, and says whether every rank ended well.
bool rk_run_pass(const rk_platform *platform, rk_job job, rk_journal *journal, int pass,
                 unsigned event_kinds);
