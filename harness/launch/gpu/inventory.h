// The GPUs that a platform's ranks will find. Other processes count them, since CUDA would not
// survive the supervisor's forks.
#pragma once

#include "harness/launch/mpi/cluster.h"

typedef struct {
    rk_gpu_report first; // of rank 0's host, but with every host's models and versions
    int hosts, gpus;     // in all
    struct {
        int local_rank, host_gpus;
    } ranks[RK_MAX_PROCESSES];
} rk_gpu_inventory;

// Of this machine, or if the cluster may be elsewhere, by launching it once. Only as many ranks as
// the cluster has are filled in then.
rk_status rk_take_gpu_inventory(rk_gpu_inventory *inventory, const rk_cluster *cluster,
                                rk_error *error);

// Why each device of a job cannot have a GPU to itself. Empty if it can.
rk_label rk_lack_of_gpus(const rk_gpu_inventory *inventory, int ranks, int devices);
