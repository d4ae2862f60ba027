#include "harness/launch/platform.h"

#include <string.h>

#include "runtime/comm/sim/sim.h"
#include "runtime/device/cpu/cpu.h"

rk_platform rk_default_platform(void) {
    return (rk_platform){
        .backend = "sim", .device = "cpu", .run = rk_sim_run, .driver = rk_cpu_driver()};
}

static bool is(const char *given, const char *name) {
    return given && strcmp(given, name) == 0;
}

rk_status rk_find_platform(const char *backend, const char *device, rk_platform *platform,
                           rk_error *error) {
    *platform = rk_default_platform();
    if (is(backend, "mpi") || is(backend, "nccl"))
        return rk_error_set(error, RK_SYSTEM, "this build has no %s backend; it has sim", backend);
    if (backend && !is(backend, platform->backend))
        return rk_error_set(error, RK_INVALID, "--backend: '%s' is no backend; this build has sim",
                            backend);
    if (is(device, "cuda"))
        return rk_error_set(error, RK_SYSTEM, "this build has no cuda device; it has cpu");
    if (device && !is(device, platform->device))
        return rk_error_set(error, RK_INVALID, "--device: '%s' is no device; this build has cpu",
                            device);
    return RK_OK;
}

bool rk_run_pass(const rk_platform *platform, rk_job job, rk_journal *journal, int pass,
                 unsigned event_kinds) {
    job.driver = platform->driver;
    job.recorder = rk_journal_begin(journal, pass, event_kinds);
    rk_error error;
    rk_status status = platform->run(&job, &error);
    if (status == RK_SYSTEM) // the machine's failure, and no finding about the job
        rk_journal_abandon(journal, &error);
    return status == RK_OK;
}
