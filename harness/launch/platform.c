#include "harness/launch/platform.h"

#include <string.h>

#include "harness/launch/pool.h"
#include "runtime/comm/sim/sim.h"
#include "runtime/device/cpu/cpu.h"

rk_platform rk_default_platform(void) {
    return (rk_platform){.backend = "sim", .device = "cpu", .driver = rk_cpu_driver()};
}

static bool is(const char *given, const char *name) {
    return given && strcmp(given, name) == 0;
}

rk_status rk_find_platform(const char *backend, const char *device, rk_placement placement,
                           rk_platform *platform, rk_error *error) {
    *platform = rk_default_platform();
    if (is(device, "cuda"))
        return rk_error_set(error, RK_SYSTEM, "this build has no cuda device; it has cpu");
    if (device && !is(device, platform->device))
        return rk_error_set(error, RK_INVALID, "--device: '%s' is no device; this build has cpu",
                            device);
    if (is(backend, "mpi")) {
        platform->backend = "mpi";
        platform->has_cluster = true;
        return rk_find_mpirun(&platform->cluster.mpirun, placement, NULL, error);
    }
    if (is(backend, "nccl"))
        return rk_error_set(error, RK_SYSTEM, "this build has no nccl backend; it has sim and mpi");
    if (backend && !is(backend, platform->backend))
        return rk_error_set(error, RK_INVALID,
                            "--backend: '%s' is no backend; this build has sim and mpi", backend);
    if (placement.hostfile || placement.argument_count > 0)
        return rk_error_set(error, RK_INVALID, "--hostfile and --mpirun-arg need --backend mpi");
    return RK_OK;
}

void rk_platform_prepare(rk_platform *platform, int most_ranks, double timeout) {
    platform->cluster.size = most_ranks;
    platform->cluster.timeout = timeout;
}

int rk_platform_workers(const rk_platform *platform, int ranks) {
    int cores = rk_available_cores();
    if (!platform->has_cluster)
        return cores;
    return cores > ranks && !rk_may_use_other_hosts(&platform->cluster.mpirun.placement)
               ? cores / ranks
               : 1;
}

bool rk_run_pass(rk_platform *platform, rk_job job, rk_journal *journal, int pass,
                 unsigned event_kinds) {
    if (platform->has_cluster) {
        rk_cluster_run(&platform->cluster, &job, journal, pass, event_kinds);
        return true;
    }
    job.driver = platform->driver;
    job.recorder = rk_journal_begin(journal, pass, event_kinds);
    rk_error error;
    rk_status status = rk_sim_run(&job, &error);
    if (status == RK_SYSTEM) // the machine's failure, and no finding about the job
        rk_journal_abandon(journal, &error, RK_ENDS_THE_TASK);
    return status == RK_OK;
}

void rk_platform_close(rk_platform *platform) {
    rk_cluster_close(&platform->cluster);
}
