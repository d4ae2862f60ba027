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

static void read_fault(rk_gpu_settings *settings) {
    const char *fault = variable("RANKLE_STAND_IN_FAULT", "launch:0");
    if (strncmp(fault, "launch:", 7) == 0)
        settings->faulty_launch = number(fault + 7, INT64_MAX);
    else if (strncmp(fault, "nccl:", 5) == 0)
        settings->faulty_nccl_operation = number(fault + 5, INT64_MAX);
    else
        rk_violation("RANKLE_STAND_IN_FAULT is neither launch:N nor nccl:N");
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
        .skipped_wait = number(variable("RANKLE_STAND_IN_SKIP_WAIT", "0"), INT64_MAX),
    };
    read_fault(&settings);
    const char *gpus = variable("RANKLE_STAND_IN_GPUS", "8");
    settings.status = strcmp(gpus, "no-driver") == 0
                          ? cudaErrorInsufficientDriver
                          : list_visible(&settings, (int)number(gpus, RK_MAX_GPUS));
    return settings;
}
