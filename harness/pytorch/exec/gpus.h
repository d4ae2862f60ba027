// The GPUs of a command's ranks, by --gpus and --share-gpus.
#pragma once

#include "harness/base/process.h"
#include "harness/launch/platform.h"

// Zeroed, the command sees what we see, and its ranks share nothing.
typedef struct {
    rk_path visible; // for CUDA_VISIBLE_DEVICES; empty to leave that alone
    int shared;      // how many GPUs the ranks must make do with; 0 without --share-gpus
} rk_job_gpus;

// RK_INVALID for a bad list, and RK_SYSTEM if the GPUs are not there.
rk_status rk_choose_job_gpus(rk_job_gpus *gpus, rk_platform_choice choice, rk_error *error);

// All of them are visible, whatever this machine has.
rk_job_gpus rk_virtual_job_gpus(int count);

// Ranks that share GPUs are told that they are on several hosts, each with all of the GPUs. NCCL
// accepts that, and a script that takes the GPU of its LOCAL_RANK finds one.
typedef struct {
    int host, hosts;
    int local_rank, local_size;
} rk_rank_place;

rk_rank_place rk_place_rank(const rk_job_gpus *gpus, int rank, int world_size);

void rk_set_gpu_variables(rk_variables *variables, const rk_job_gpus *gpus, rk_rank_place place);
