#include "runtime/tests/stand-in/settings.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/tests/stand-in/report.h"

static const char *variable(const char *name, const char *fallback) {
    const char *text = getenv(name);
    return text && *text ? text : fallback;
}

static int64_t number(const char *text, int64_t most) {
    char *end;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0 || value > most)
        rk_violation("a RANKLE_STAND_IN_ variable has the bad number '%s'", text);
    return value;
}

static bool is_kind(const char *fault, const char *kind) {
    return strncmp(fault, kind, strlen(kind)) == 0;
}

static void read_fault(rk_gpu_settings *settings) {
    const char *fault = variable("RANKLE_STAND_IN_FAULT", "launch:0");
    settings->fails_silently = is_kind(fault, "hang:");
    settings->abort_blocks = is_kind(fault, "wedge:");
    int64_t *setting =
        is_kind(fault, "launch:")    ? &settings->faulty_launch
        : is_kind(fault, "slow:")    ? &settings->cold_start_milliseconds
        : is_kind(fault, "connect:") ? &settings->connect_milliseconds
        : is_kind(fault, "nccl:") || settings->fails_silently || settings->abort_blocks
            ? &settings->faulty_nccl_operation
            : NULL;
    if (!setting)
        rk_violation("RANKLE_STAND_IN_FAULT is none of launch:N, nccl:N, hang:N, wedge:N, slow:N "
                     "and connect:N");
    *setting = number(strchr(fault, ':') + 1, INT64_MAX);
}

// As with the real driver, the list ends at its first entry that names no GPU, and must not repeat.
static cudaError_t list_visible(rk_gpu_settings *settings, int installed) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (; !list && settings->gpu_count < installed; settings->gpu_count++)
        settings->physical[settings->gpu_count] = settings->gpu_count;
    bool listed[RK_MAX_GPUS] = {0};
    while (list) {
        char *end;
        long physical = strtol(list, &end, 10);
        if (end == list || physical < 0 || physical >= installed)
            break;
        if (listed[physical])
            return cudaErrorInvalidDevice;
        listed[physical] = true;
        settings->physical[settings->gpu_count++] = (int)physical;
        list = *end == ',' ? end + 1 : NULL;
    }
    return settings->gpu_count ? cudaSuccess : cudaErrorNoDevice;
}

rk_gpu_settings rk_gpu_settings_read(void) {
    rk_gpu_settings settings = {
        .memory_bytes = number(variable("RANKLE_STAND_IN_MEMORY", "1073741824"), INT64_C(1) << 37),
        .exclusive = variable("RANKLE_STAND_IN_EXCLUSIVE", NULL),
        .nccl_version = (int)number(variable("RANKLE_STAND_IN_NCCL", "22809"), INT32_MAX),
        .skipped_wait = number(variable("RANKLE_STAND_IN_SKIP_WAIT", "0"), INT64_MAX),
    };
    read_fault(&settings);
    const char *gpus = variable("RANKLE_STAND_IN_GPUS", "8");
    settings.status = strcmp(gpus, "no-driver") == 0
                          ? cudaErrorInsufficientDriver
                          : list_visible(&settings, (int)number(gpus, RK_MAX_GPUS));
    return settings;
}
