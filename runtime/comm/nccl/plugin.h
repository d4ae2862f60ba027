// The `nccl` backend: the `mpi` backend's ranks and control messages, with NCCL to carry the
// tensors. It is a plugin of its own, rankle-nccl.so, so that the `cuda` device runs where NCCL is
// not installed.
#pragma once

#include "runtime/comm/mpi/device_transport.h"
#include "runtime/device/cuda/plugin.h"

typedef struct rk_nccl rk_nccl;

typedef struct {
    rk_label (*version)(void);
    // Borrows `cuda`, whose failures are its own too. NULL after a failure.
    rk_nccl *(*open)(rk_cuda *cuda, rk_error *error);
    rk_device_transport (*device_transport)(rk_nccl *nccl);
    // Whether it has gathered so many communicators that the process should make way for a new one.
    bool (*is_crowded)(const rk_nccl *nccl);
    void (*close)(rk_nccl *nccl);
} rk_nccl_plugin;

extern const rk_nccl_plugin rk_nccl_entry;
