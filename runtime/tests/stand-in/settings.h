// The stand-in's controls, read from the environment.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <cuda_runtime_api.h>

#pragma GCC visibility push(hidden)

enum { RK_MAX_GPUS = 64 };

typedef struct {
    cudaError_t status; // why there is no GPU to use, if there is none
    int gpu_count;
    int physical[RK_MAX_GPUS]; // by ordinal. Elsewhere a `gpu` is an ordinal.
    int64_t memory_bytes;      // of each GPU
    const char *exclusive;     // in exclusive mode, the folder of the GPUs' locks; otherwise NULL
    int nccl_version;

    // Each counts from 1, and is 0 for none.
    int64_t skipped_wait, faulty_launch, faulty_nccl_operation;
    bool fails_silently; // that operation gives no error
    bool abort_blocks;
    int64_t cold_start_milliseconds; // of the first communicator
    int64_t connect_milliseconds;    // of each communicator's first operation of each kind
} rk_gpu_settings;

rk_gpu_settings rk_gpu_settings_read(void);

#pragma GCC visibility pop
