// A view as kernels step through it: the fewest axes that visit the same elements in its order.
#pragma once

#include "runtime/device/device.h"

typedef struct {
    void *data; // of the first element, in the device's address space
    rk_dtype dtype;
    int axes; // innermost first; with none, `extent[0]` is 1
    int64_t extent[RK_MAX_AXES], stride[RK_MAX_AXES];
} rk_walk;

rk_walk rk_walk_of(const rk_view *view);
