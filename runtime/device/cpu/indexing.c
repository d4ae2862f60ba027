// Kernels that move floating-point elements by index. Each pair is one walk, taken in both
// directions: out of a dense source, or back into it, adding up what lands on one element.
#include <string.h>

#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/widened.h"

typedef struct {
    void *source, *picked;
    rk_dtype dtype; // f32 or f64
    bool backward;
} element_mover;

// Whichever side is written starts at zero: padding, ignored rows and unused elements stay so.
static element_mover open_mover(const rk_view *source, const rk_view *picked, bool backward) {
    const rk_view *written = backward ? source : picked;
    memset(rk_view_address(written), 0, rk_view_bytes(written));
    return (element_mover){rk_view_address(source), rk_view_address(picked), source->dtype,
                           backward};
}

static inline void move(const element_mover *mover, int64_t source_at, int64_t picked_at) {
    void *to = mover->backward ? mover->source : mover->picked;
    const void *from = mover->backward ? mover->picked : mover->source;
    int64_t to_at = mover->backward ? source_at : picked_at;
    int64_t from_at = mover->backward ? picked_at : source_at;
    if (mover->dtype == RK_F32)
        ((float *)to)[to_at] += ((const float *)from)[from_at];
    else
        ((double *)to)[to_at] += ((const double *)from)[from_at];
}

static rk_status walk_patches(rk_device *device, const rk_view *out, const rk_view *in,
                              const rk_window *window, bool backward) {
    if (rk_dtype_is_half(out->dtype)) {
        rk_widened wide;
        if (!rk_widen(device, &wide, out, in, NULL))
            return device->error.status;
        return rk_narrow(&wide,
                         walk_patches(device, &wide.views[0], &wide.views[1], window, backward));
    }
    const rk_view *images = backward ? out : in;
    const rk_view *patches = backward ? in : out;
    const element_mover mover = open_mover(images, patches, backward);
    const int64_t channels = images->shape.extent[1];
    const int64_t height = images->shape.extent[2];
    const int64_t width = images->shape.extent[3];
    const int64_t down = patches->shape.extent[1];
    const int64_t across = patches->shape.extent[2];

    int64_t at = 0;
    for (int64_t patch = 0; patch < rk_shape_product(patches->shape, 0, 3); patch++) {
        int64_t first_plane = patch / (down * across) * channels;
        int64_t top = patch / across % down * window->stride[0] - window->padding[0];
        int64_t left = patch % across * window->stride[1] - window->padding[1];
        for (int64_t plane = first_plane; plane < first_plane + channels; plane++)
            for (int64_t y = top; y < top + window->kernel[0]; y++)
                for (int64_t x = left; x < left + window->kernel[1]; x++, at++)
                    if (y >= 0 && y < height && x >= 0 && x < width)
                        move(&mover, (plane * height + y) * width + x, at);
    }
    return RK_OK;
}

rk_status rk_cpu_unfold(rk_device *device, const rk_view *patches, const rk_view *images,
                        const rk_window *window) {
    return walk_patches(device, patches, images, window, false);
}

rk_status rk_cpu_fold(rk_device *device, const rk_view *images, const rk_view *patches,
                      const rk_window *window) {
    return walk_patches(device, images, patches, window, true);
}

static rk_status walk_rows(rk_device *device, const rk_view *out, const rk_view *in,
                           const rk_view *indices, const rk_lookup *lookup, bool backward) {
    if (rk_dtype_is_half(out->dtype)) {
        rk_widened wide;
        if (!rk_widen(device, &wide, out, in, NULL))
            return device->error.status;
        return rk_narrow(
            &wide, walk_rows(device, &wide.views[0], &wide.views[1], indices, lookup, backward));
    }
    const element_mover mover = backward ? open_mover(out, in, true) : open_mover(in, out, false);
    const int64_t *index = rk_view_address(indices);
    const int64_t columns = mover.source && mover.picked ? lookup->width : 0; // NULL when empty
    for (int64_t i = 0; i < lookup->count; i++) {
        if (lookup->may_ignore && index[i] == RK_IGNORED_INDEX)
            continue;
        if (index[i] < 0 || index[i] >= lookup->range)
            return rk_bad_index(device, index[i], lookup->range);
        int64_t row = (lookup->table_each ? i * lookup->range : 0) + index[i];
        for (int64_t column = 0; column < columns; column++)
            move(&mover, row * lookup->width + column, i * lookup->width + column);
    }
    return RK_OK;
}

rk_status rk_cpu_take(rk_device *device, const rk_view *rows, const rk_view *table,
                      const rk_view *indices, const rk_lookup *lookup) {
    return walk_rows(device, rows, table, indices, lookup, false);
}

rk_status rk_cpu_put(rk_device *device, const rk_view *table, const rk_view *rows,
                     const rk_view *indices, const rk_lookup *lookup) {
    return walk_rows(device, table, rows, indices, lookup, true);
}
