// What a job runs on: a backend and a device.
#pragma once

#include "harness/cluster/cluster.h"
#include "harness/cluster/member.h"

typedef struct {
    const char *backend, *device;
    rk_driver driver;
    bool has_cluster; // whether ranks are processes; otherwise they are simulated in the worker
    rk_cluster cluster;
} rk_platform;

// `sim` and `cpu`.
rk_platform rk_default_platform(void);

// NULL names the default. RK_INVALID for an unknown name, and RK_SYSTEM, with the remedy, for one
// that cannot be had here.
rk_status rk_find_platform(const char *backend, const char *device, rk_placement placement,
                           rk_platform *platform, rk_error *error);

// Before the first pass: the most ranks that one will have, and its time limit, or 0.
void rk_platform_prepare(rk_platform *platform, int most_ranks, double timeout);

// How many jobs of this many ranks fill the machine.
int rk_platform_workers(const rk_platform *platform, int ranks);

// Runs a job as one pass of a journal. False if a simulated rank did not end well.
bool rk_run_pass(rk_platform *platform, rk_job job, rk_journal *journal, int pass,
                 unsigned event_kinds);

// Ends whatever the passes left running.
void rk_platform_close(rk_platform *platform);
