// What a device's kernels, and nothing else, may know about memory.
#pragma once

#include "runtime/device/device.h"

struct rk_memory {
    rk_memory_status status; // first, where rk_memory_status_of finds it
    rk_device *device;
    void *data; // in the device's address space; NULL when empty
    int64_t bytes;
    int references;
};

static inline void *rk_view_address(const rk_view *view) {
    char *data = view->memory->data;
    return data ? data + view->offset * (int64_t)rk_dtype_size(view->dtype) : NULL;
}

static inline size_t rk_view_bytes(const rk_view *view) {
    return rk_shape_count(view->shape) * rk_dtype_size(view->dtype);
}
