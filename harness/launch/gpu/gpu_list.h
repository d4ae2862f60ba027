// Lists of GPUs, as `--gpus` takes them: "0,2,4-7".
#pragma once

#include "runtime/device/cuda/plugin.h"

rk_status rk_parse_gpu_list(const char *text, rk_gpu_list *list, rk_error *error);

typedef struct {
    char text[3 * RK_MAX_GPUS];
} rk_gpu_list_text;

// "" for an empty one.
rk_gpu_list_text rk_format_gpu_list(const rk_gpu_list *list);

// One of as many runs of the list, which differ in length by at most one.
rk_gpu_list rk_gpu_share(const rk_gpu_list *list, int shares, int index);
