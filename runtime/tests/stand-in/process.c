#include "runtime/tests/stand-in/process.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/tests/stand-in/report.h"

static struct {
    bool initialised;
    rk_gpu_settings settings;
    cudaError_t status, last_error;
    int current;
    bool was_current[RK_MAX_GPUS];
} process;

static void after_fork_in_child(void) {
    process.status = cudaErrorInitializationError;
}

const rk_gpu_settings *rk_process_settings(void) {
    if (!process.initialised) {
        process.initialised = true;
        process.settings = rk_gpu_settings_read();
        process.status = process.settings.status;
        if (process.status == cudaSuccess)
            pthread_atfork(NULL, NULL, after_fork_in_child);
    }
    return &process.settings;
}

cudaError_t rk_process_status(void) {
    rk_process_settings();
    return process.status;
}

int rk_process_gpu(void) {
    if (!process.was_current[process.current])
        rk_log_line("gpu %d", process.settings.physical[process.current]);
    process.was_current[process.current] = true;
    return process.current;
}

cudaError_t rk_process_note(cudaError_t error) {
    if (error)
        process.last_error = error;
    return error;
}

cudaError_t rk_process_last_error(void) {
    return process.last_error;
}

void rk_process_break(cudaError_t error) {
    process.status = error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = rk_process_status() ? process.status : process.last_error;
    process.last_error = cudaSuccess;
    return error;
}

cudaError_t cudaGetDeviceCount(int *count) {
    cudaError_t error = rk_process_status();
    if (!count)
        return rk_process_note(cudaErrorInvalidValue);
    if (error == cudaSuccess || error == cudaErrorNoDevice)
        *count = process.settings.gpu_count;
    return error;
}

static cudaError_t check_device(int device) {
    if (rk_process_status())
        return process.status;
    bool exists = device >= 0 && device < process.settings.gpu_count;
    return exists ? cudaSuccess : rk_process_note(cudaErrorInvalidDevice);
}

// Like a context, the lock lasts as long as the process.
static cudaError_t claim(int device) {
    if (!process.settings.exclusive || process.was_current[device])
        return cudaSuccess;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/gpu-%d", process.settings.exclusive,
             process.settings.physical[device]);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        rk_violation("RANKLE_STAND_IN_EXCLUSIVE names no writable folder");
    if (flock(lock, LOCK_EX | LOCK_NB) == 0)
        return cudaSuccess;
    close(lock);
    return rk_process_note(cudaErrorDevicesUnavailable);
}

cudaError_t cudaSetDevice(int device) {
    cudaError_t error = check_device(device);
    if (!error)
        error = claim(device);
    if (!error) {
        process.current = device;
        rk_process_gpu();
    }
    return error;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    cudaError_t error = properties ? check_device(device) : rk_process_note(cudaErrorInvalidValue);
    if (!error)
        *properties = (struct cudaDeviceProp){.name = "stand-in", .major = 9, .minor = 0};
    return error;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    cudaError_t error = value && attribute == cudaDevAttrComputeMode
                            ? check_device(device)
                            : rk_process_note(cudaErrorInvalidValue);
    if (!error)
        *value =
            process.settings.exclusive ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    return error;
}

cudaError_t cudaDriverGetVersion(int *version) {
    if (!version)
        return rk_process_note(cudaErrorInvalidValue);
    *version = rk_process_status() == cudaErrorInsufficientDriver ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    if (!version)
        return rk_process_note(cudaErrorInvalidValue);
    *version = CUDART_VERSION;
    return cudaSuccess;
}
