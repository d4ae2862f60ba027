#include "runtime/device/cuda/device_query.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef RK_STANDS_IN
#define RK_STANDS_IN false
#endif

static rk_label version_label(int version) {
    return rk_label_of("%d.%d", version / 1000, version % 1000 / 10);
}

// CUDA knows only which CUDA the driver is good for. The kernel module says its own version.
static rk_label driver_label(int supported) {
    char module[32] = "";
    FILE *stream = RK_STANDS_IN ? NULL : fopen("/proc/driver/nvidia/version", "r");
    bool found = false;
    for (int major = 0, minor = 0; stream && !found && fscanf(stream, "%31s", module) == 1;)
        found = sscanf(module, "%d.%d", &major, &minor) == 2;
    if (stream)
        fclose(stream);
    return rk_label_of("%s%sfor CUDA %s", found ? module : "", found ? ", " : "",
                       version_label(supported).text);
}

static rk_status explain_absence(cudaError_t code, int supported, rk_error *error) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (code == cudaErrorStubLibrary)
        return rk_error_set(error, RK_SYSTEM,
                            "CUDA found the toolkit's stub in place of a driver; take its `stubs` "
                            "folder off LD_LIBRARY_PATH");
    if (code == cudaErrorInsufficientDriver && supported == 0)
        return rk_error_set(
            error, RK_SYSTEM,
            "there is no NVIDIA driver; install it, or give the container the host's GPUs");
    if (code == cudaErrorInsufficientDriver)
        return rk_error_set(error, RK_SYSTEM,
                            "the NVIDIA driver is for CUDA %s, but Rankle was built with CUDA %s; "
                            "upgrade the driver, or build with an older toolkit",
                            version_label(supported).text, version_label(CUDART_VERSION).text);
    if (code == cudaErrorNoDevice && visible)
        return rk_error_set(error, RK_SYSTEM, "there is no GPU within CUDA_VISIBLE_DEVICES='%s'",
                            visible);
    if (code == cudaErrorNoDevice)
        return rk_error_set(error, RK_SYSTEM, "there is an NVIDIA driver, but no GPU");
    return rk_error_set(error, RK_SYSTEM, "CUDA does not start: %s (%s)", cudaGetErrorString(code),
                        cudaGetErrorName(code));
}

rk_status rk_query_devices(rk_device_query *query, rk_error *error) {
    *query = (rk_device_query){.stands_in = RK_STANDS_IN};
    int supported = 0;
    int runtime = 0;
    cudaError_t code = cudaDriverGetVersion(&supported);
    if (code == cudaSuccess)
        code = cudaGetDeviceCount(&query->count);
    if (code == cudaSuccess)
        code = query->count > 0 ? cudaRuntimeGetVersion(&runtime) : cudaErrorNoDevice;
    if (query->count > RK_MAX_GPUS)
        query->count = RK_MAX_GPUS;
    for (int i = 0; code == cudaSuccess && i < query->count; i++) {
        struct cudaDeviceProp card = {.major = 0};
        int mode = 0;
        code = cudaGetDeviceProperties(&card, i);
        if (code == cudaSuccess)
            code = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, i);
        query->is_exclusive[i] = mode == cudaComputeModeExclusiveProcess;
        query->models[i] = rk_label_of("%s", card.name);
    }
    if (code != cudaSuccess)
        return explain_absence(code, supported, error);
    query->driver = driver_label(supported);
    query->cuda = version_label(runtime);
    return RK_OK;
}
