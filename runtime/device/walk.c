#include "runtime/device/walk.h"

#include "runtime/device/memory.h"

rk_walk rk_walk_of(const rk_view *view) {
    rk_walk walk = {.data = rk_view_address(view), .dtype = view->dtype, .extent = {1}};
    for (int axis = view->shape.axes - 1; axis >= 0; axis--) {
        int64_t extent = view->shape.extent[axis];
        int inner = walk.axes - 1;
        if (extent == 1)
            continue;
        if (inner >= 0 && view->stride[axis] == walk.stride[inner] * walk.extent[inner]) {
            walk.extent[inner] *= extent;
        } else {
            walk.extent[walk.axes] = extent;
            walk.stride[walk.axes++] = view->stride[axis];
        }
    }
    return walk;
}
