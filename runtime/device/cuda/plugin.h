// The `cuda` device. It is a plugin, rankle-cuda.so, so that the program runs where CUDA is not
// installed. CUDA does not survive a fork: a process that will fork must not load it.
#pragma once

#include "runtime/device/device.h"

enum { RK_MAX_GPUS = 64 };

// GPUs by their place among those that CUDA_VISIBLE_DEVICES leaves.
typedef struct {
    int count;
    int ordinals[RK_MAX_GPUS];
} rk_gpu_list;

typedef struct {
    int count;
    rk_label models[RK_MAX_GPUS];
    bool is_exclusive[RK_MAX_GPUS]; // whether only one process at a time may use it
    rk_label driver, cuda;          // versions
    bool stands_in; // whether the plugin was built on the tests' stand-ins, and has no GPU
} rk_device_query;

// A process's GPUs, with the streams and caches that it keeps from job to job.
typedef struct rk_cuda rk_cuda;

// Where the ranks of a job all live in one process, each one's local rank is its own.
enum { RK_EVERY_RANK = -1 };

typedef struct {
    // Fails, with the cause, unless there is a driver and a GPU.
    rk_status (*query_devices)(rk_device_query *query, rk_error *error);
    // NULL after a failure. It starts no GPU, since which are this rank's depends on the job.
    rk_cuda *(*open)(const rk_gpu_list *gpus, int local_rank, rk_error *error);
    // Starts the GPUs that jobs of this many devices per rank will use. That may take minutes.
    rk_status (*start)(rk_cuda *cuda, int devices, rk_error *error);
    // For one job. Device D of local rank R takes GPU `R * devices + D`, if there are as many.
    rk_driver (*driver)(rk_cuda *cuda, int devices);
    // After each job. A failure means that this process can no longer use CUDA.
    rk_status (*settle)(rk_cuda *cuda, rk_error *error);
    void (*close)(rk_cuda *cuda);
} rk_cuda_plugin;

extern const rk_cuda_plugin rk_cuda_entry;
