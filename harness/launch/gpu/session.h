// A process's use of GPUs, from loading the plugins to its last job. Never the supervisor's.
#pragma once

#include "runtime/comm/nccl/plugin.h"

typedef enum { RK_NO_GPUS, RK_WITH_CUDA, RK_WITH_NCCL } rk_gpu_use;

typedef struct {
    rk_gpu_use use;
    rk_gpu_list gpus; // empty for all that are visible
} rk_gpu_order;

// What a process has found. It holds no pointers, so that it can travel.
typedef struct {
    rk_gpu_list gpus;
    rk_label models;             // each once
    rk_label driver, cuda, nccl; // versions; the last is empty unless it is used
    bool stands_in;
    bool has_exclusive_gpu; // which only one process at a time may use
    int local_rank;
} rk_gpu_report;

// Zeroed, it is one without GPUs.
typedef struct {
    rk_gpu_report report;
    const rk_cuda_plugin *cuda_plugin;
    const rk_nccl_plugin *nccl_plugin;
    rk_cuda *cuda;
    rk_nccl *nccl;
    rk_device_transport transport;
    int started_for; // devices per rank, as the GPUs were last started; 0 if they never were
} rk_gpu_session;

// Loads the plugins and fills in the report, but starts no GPU.
rk_status rk_gpu_session_query(rk_gpu_session *session, const char *plugin_folder,
                               const rk_gpu_order *order, rk_error *error);

// The same, and then opens the plugins. Close the session whether or not this succeeds.
rk_status rk_gpu_session_open(rk_gpu_session *session, const char *plugin_folder,
                              const rk_gpu_order *order, int local_rank, rk_error *error);
void rk_gpu_session_close(rk_gpu_session *session);

// Before a job of this many devices per rank. Starting its GPUs may take minutes.
bool rk_gpu_session_must_start(const rk_gpu_session *session, int devices);
rk_status rk_gpu_session_start(rk_gpu_session *session, int devices, rk_error *error);

// For one job. Without GPUs they are the CPU's driver, and NULL.
rk_driver rk_gpu_session_driver(const rk_gpu_session *session, int devices);
const rk_device_transport *rk_gpu_session_transport(const rk_gpu_session *session);

// After each job. A failure means that this process can run no other.
rk_status rk_gpu_session_settle(const rk_gpu_session *session, rk_error *error);

// Whether a new process would leave more of the GPUs to the jobs.
bool rk_gpu_session_is_crowded(const rk_gpu_session *session);

// Adds the name to a list such as "a, b", unless it is there.
void rk_add_distinct(rk_label *list, const char *name);
