// What a job runs on: a backend and a device.
#pragma once

#include "harness/launch/gpu/inventory.h"
#include "harness/launch/mpi/rank_process.h"

// As the user named it. NULL names the default.
typedef struct {
    const char *backend, *device, *gpus;
    bool may_share_gpus;
    rk_placement placement;
    const char *plugin_folder; // by default the program's own
} rk_platform_choice;

typedef struct {
    const char *backend, *device; // as they are stored
    rk_driver driver;             // of the CPU
    bool has_cluster;   // whether ranks are processes; otherwise they are simulated in the worker
    rk_cluster cluster; // its plugin folder and GPUs count for simulated ranks too
    rk_gpu_inventory inventory;
    bool may_share_gpus;    // under nccl; the other backends always may
    rk_gpu_session session; // a worker's, for simulated ranks
} rk_platform;

// `sim` and `cpu`.
rk_platform rk_default_platform(void);

// RK_INVALID for an unknown name, or for options that do not go together. It tries nothing.
rk_status rk_check_platform_choice(rk_platform_choice choice, rk_error *error);

// For jobs of at most this many ranks. RK_INVALID for an unknown name, and RK_SYSTEM, with the
// remedy, for one that cannot be had here.
rk_status rk_find_platform(rk_platform_choice choice, int most_ranks, rk_platform *platform,
                           rk_error *error);

void rk_warn_of_stand_ins(void);

bool rk_platform_has_gpus(const rk_platform *platform);

// Whether its ranks may be on other hosts.
bool rk_platform_is_elsewhere(const rk_platform *platform);

// Why the platform cannot take a job of this size. Empty if it can.
rk_label rk_platform_refusal(const rk_platform *platform, int ranks, int devices);

// Whether the backend is nccl, and the devices of a job of this size would have to share GPUs.
bool rk_platform_lacks_gpus(const rk_platform *platform, int ranks, int devices);

// Before the first pass: the most ranks that one will have, and its time limit, or 0.
void rk_platform_prepare(rk_platform *platform, int most_ranks, double timeout);

// How many jobs to run at once, of at most this many ranks, and devices in all. That is `wanted`,
// or if it is 0 as many as fill the machine; but no two get one GPU.
int rk_platform_workers(const rk_platform *platform, int wanted, int ranks, int devices);

// In a worker: leaves it only its share of the GPUs.
void rk_platform_divide(rk_platform *platform, int workers, int index);

// Runs a job as one pass of a journal. False if a simulated rank did not end well.
bool rk_run_pass(rk_platform *platform, rk_job job, rk_journal *journal, int pass,
                 unsigned event_kinds);

// Ends whatever the passes left running.
void rk_platform_close(rk_platform *platform);
