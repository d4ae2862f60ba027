#include "runtime/device/cpu/upcast.h"

#include "runtime/device/cpu/kernels.h"

static void convert(const rk_view *out, const rk_view *in) {
    rk_cpu_map(out->memory->device, &(rk_map_call){.formula = RK_COPY, .out = *out, .in = {*in}});
}

bool rk_upcast_operands(rk_device *device, rk_upcast_views *wide, const rk_view *out,
                        const rk_view *a, const rk_view *b) {
    const rk_view *halves[] = {out, a, b};
    const int count = b ? 3 : 2;
    int64_t elements = 0;
    for (int i = 0; i < count; i++) {
        wide->views[i] = rk_view_contiguous(&wide->workspace, RK_F32, elements, halves[i]->shape);
        elements += rk_shape_count(halves[i]->shape);
    }
    wide->out = out;
    wide->workspace =
        (rk_memory){.device = device, .data = rk_heap_take(device->heap, elements * sizeof(float))};
    if (!wide->workspace.data) {
        rk_error_no_memory(&device->error);
        return false;
    }
    for (int i = 1; i < count; i++)
        convert(&wide->views[i], halves[i]);
    return true;
}

rk_status rk_downcast_result(rk_upcast_views *wide, rk_status status) {
    if (status == RK_OK)
        convert(wide->out, &wide->views[0]);
    rk_heap_give(wide->workspace.data);
    return status;
}
