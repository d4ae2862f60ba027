#include "runtime/device/device.h"

#include <inttypes.h>

#include "runtime/device/memory.h"

rk_label rk_device_label(const rk_device *device) {
    return device->index == RK_HOST_INDEX ? rk_label_of("the host")
                                          : rk_label_of("device %d", device->index);
}

rk_status rk_bad_index(rk_device *device, int64_t index, int64_t range) {
    return rk_error_set(&device->error, RK_INVALID,
                        "index %" PRId64 " is not between 0 and %" PRId64, index, range - 1);
}

__attribute__((cold)) static rk_status out_of_memory(rk_device *device, int64_t bytes) {
    rk_label budget = {""};
    if (device->budget)
        budget = rk_label_of(" of %s", rk_bytes_label(device->budget).text);
    return rk_error_set(&device->error, RK_OUT_OF_MEMORY,
                        "out of memory on %s: %s wanted, %s%s in use", rk_device_label(device).text,
                        rk_bytes_label(bytes).text, rk_bytes_label(device->live_bytes).text,
                        budget.text);
}

rk_status rk_memory_occupy(rk_memory *memory, int64_t bytes) {
    rk_device *device = memory->device;
    if (!memory->data && bytes > 0) {
        if (device->budget && bytes > device->budget - device->live_bytes)
            return out_of_memory(device, bytes);
        void *data = NULL;
        rk_status status = device->kernels->allocate(device, &data, bytes);
        if (status != RK_OK)
            return status == RK_OUT_OF_MEMORY ? out_of_memory(device, bytes) : status;
        memory->data = data;
        memory->bytes = bytes;
        device->live_bytes += bytes;
    }
    if (device->live_bytes > device->peak_bytes)
        device->peak_bytes = device->live_bytes;
    memory->status.freed = false;
    return RK_OK;
}

rk_memory *rk_memory_allocate(rk_device *device, int64_t bytes) {
    rk_memory *memory = rk_heap_take(device->heap, sizeof *memory);
    if (!memory) {
        out_of_memory(device, bytes);
        return NULL;
    }
    *memory = (rk_memory){.device = device, .references = 1};
    if (rk_memory_occupy(memory, bytes) == RK_OK)
        return memory;
    rk_heap_give(memory);
    return NULL;
}

rk_memory *rk_memory_retain(rk_memory *memory) {
    memory->references++;
    return memory;
}

bool rk_memory_has_one_owner(const rk_memory *memory, int64_t bytes) {
    return memory->references == 1 && memory->bytes == bytes;
}

void rk_memory_vacate(rk_memory *memory) {
    memory->device->live_bytes -= memory->bytes;
    if (memory->data)
        memory->device->kernels->release(memory->device, memory->data, memory->bytes);
    memory->data = NULL;
    memory->bytes = 0;
    memory->status.freed = true;
}

void rk_memory_release(rk_memory *memory) {
    if (!memory || --memory->references > 0)
        return;
    rk_memory_vacate(memory);
    rk_heap_give(memory);
}

// Unrolled, so that the view is written once. Every operation makes several.
rk_view rk_view_contiguous(rk_memory *memory, rk_dtype dtype, int64_t offset, rk_shape shape) {
    rk_view view;
    view.memory = memory;
    view.dtype = dtype;
    view.offset = offset;
    view.shape = shape;
    int64_t stride = 1;
#pragma GCC unroll 8
    for (int axis = RK_MAX_AXES - 1; axis >= 0; axis--) {
        view.stride[axis] = stride;
        stride *= axis < shape.axes ? shape.extent[axis] : 1;
    }
    return view;
}

void *rk_view_in_host_memory(const rk_view *view) {
    return view->memory->device->in_host_memory ? rk_view_address(view) : NULL;
}

rk_status rk_device_copy(const rk_view *out, const rk_view *in, rk_error *error) {
    if (rk_shape_count(in->shape) == 0)
        return RK_OK;
    rk_device *to = out->memory->device;
    rk_device *from = in->memory->device;
    rk_device *mover = to;
    rk_status status;
    if (from->in_host_memory) {
        status = to->kernels->upload(to, out, rk_view_address(in));
    } else if (to->in_host_memory) {
        mover = from;
        status = from->kernels->download(from, rk_view_address(out), in);
    } else {
        status = to->kernels->copy(to, out, in);
    }
    if (status != RK_OK)
        *error = mover->error;
    return status;
}
