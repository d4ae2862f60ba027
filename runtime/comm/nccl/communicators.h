// A process's NCCL communicators. They are non-blocking, and are kept from job to job.
//
// Only a group's members ever meet, so there is no parent to split: each communicator is made from
// a key of its own, as it is first needed. Groups with the same members share one.
#pragma once

#include <nccl.h>

#include "runtime/comm/mpi/device_transport.h"
#include "runtime/device/cuda/gpu.h"

typedef struct {
    ncclComm_t handle;
    int devices; // a rank, which decides the members' GPUs
    int size;
    int members[];
} rk_communicator;

typedef struct {
    rk_cuda *cuda;
    RK_ARRAY(rk_communicator *) all;
} rk_communicators;

// Like RK_CUDA. A call that is still in progress has not failed. The status is RK_ABORTED if
// it was a peer that failed first.
#define RK_NCCL(cuda, function, ...)                                                               \
    (rk_cuda_is_sound(cuda) && rk_nccl_succeeded(cuda, function(__VA_ARGS__), #function))
bool rk_nccl_succeeded(rk_cuda *cuda, ncclResult_t result, const char *function);

// NULL if there is none yet.
rk_communicator *rk_find_communicator(const rk_communicators *set, const rk_nccl_group *nccl_group);

// Starts making one on the current GPU. NULL after a failure.
rk_communicator *rk_add_communicator(rk_communicators *set, const rk_nccl_group *nccl_group);

// Whether its last call is no longer in progress, and nothing has failed. No other communicator may
// be given a call until it has said so.
bool rk_has_settled(rk_cuda *cuda, const rk_communicator *communicator);

// Looks for failures.
void rk_watch_communicators(rk_communicators *set);

// After a failure, of NCCL or of CUDA, it aborts them, which frees their streams but may block.
void rk_close_communicators(rk_communicators *set);
