// Kernels that move floating-point elements by index. Each pair is one walk, taken in both
// directions: out of a dense source, or back into it, adding up what lands on one element.
#include <string.h>

#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/upcast.h"
#include "runtime/device/cpu/vector.h"

typedef struct {
    void *source, *picked;
    rk_dtype dtype; // f32 or f64
    bool backward;
} element_mover;

static element_mover mover_between(const rk_view *source, const rk_view *picked, bool backward) {
    return (element_mover){rk_view_address(source), rk_view_address(picked), source->dtype,
                           backward};
}

// Whichever side is written starts at zero: padding, ignored rows and unused elements stay so.
static void clear(const element_mover *mover, int64_t first, int64_t count) {
    const size_t size = rk_dtype_size(mover->dtype);
    char *written = mover->backward ? mover->source : mover->picked;
    if (written)
        memset(written + first * size, 0, count * size);
}

// A rectangle of elements. Those that are picked lie side by side within a row.
typedef struct {
    int64_t rows, columns;
    int64_t source_at, source_row, source_column; // where it starts, and its strides
    int64_t picked_at, picked_row;
} rectangle;

typedef float quad
    __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

// Elements 0, `step`, 2 `step` and 3 `step`, for a step of 1 or 2.
RK_INLINED quad load_quad(const float *values, int step) {
    const quad low = *(const quad *)values;
    if (step == 1)
        return low;
    const quad high = *(const quad *)(values + 3);
    return (quad){low[0], low[2], high[1], high[3]};
}

RK_INLINED void store_quad(float *values, int step, quad four) {
    if (step == 1)
        *(quad *)values = four;
    else
        RK_FOR_UNROLLED(i, 4, 1)
            values[i * step] = four[i];
}

// Rows are short, so a loop for their last few elements would take most of the time. Instead the
// last four overlap those before them. A sum works those out first.

RK_INLINED void pick_row(float *picked, const float *source, int64_t count, int step) {
    for (int64_t i = 0; i < count - 4; i += 4)
        store_quad(picked + i, 1, load_quad(source + i * step, step));
    store_quad(picked + count - 4, 1, load_quad(source + (count - 4) * step, step));
}

RK_INLINED void add_row(float *source, const float *picked, int64_t count, int step) {
    const int64_t last = count - 4;
    const quad ending = load_quad(source + last * step, step) + load_quad(picked + last, 1);
    for (int64_t i = 0; i < last; i += 4)
        store_quad(source + i * step, step,
                   load_quad(source + i * step, step) + load_quad(picked + i, 1));
    store_quad(source + last * step, step, ending);
}

#define FOR_EACH_ROW(type, ...)                                                                    \
    for (int64_t row = 0; row < area.rows; row++) {                                                \
        __typeof__(type) *source =                                                                 \
            (__typeof__(type) *)mover.source + area.source_at + row * area.source_row;             \
        __typeof__(type) *picked =                                                                 \
            (__typeof__(type) *)mover.picked + area.picked_at + row * area.picked_row;             \
        __VA_ARGS__;                                                                               \
    }

#define ONE_BY_ONE(type)                                                                           \
    if (backward)                                                                                  \
        FOR_EACH_ROW(type, for (int64_t i = 0; i < area.columns; i++)                              \
                               source[i * area.source_column] += picked[i])                        \
    else                                                                                           \
        FOR_EACH_ROW(type, for (int64_t i = 0; i < area.columns; i++) picked[i] =                  \
                               source[i * area.source_column])

RK_INLINED void move(element_mover mover, rectangle area) {
    const bool backward = mover.backward;
    if (mover.dtype == RK_F64) {
        ONE_BY_ONE(double)
    } else if (area.columns < 4 || area.source_column > 2) {
        ONE_BY_ONE(float)
    } else if (backward && area.source_column == 1) {
        FOR_EACH_ROW(float, add_row(source, picked, area.columns, 1))
    } else if (backward) {
        FOR_EACH_ROW(float, add_row(source, picked, area.columns, 2))
    } else if (area.source_column == 2) {
        FOR_EACH_ROW(float, pick_row(picked, source, area.columns, 2))
    } else {
        FOR_EACH_ROW(float, pick_row(picked, source, area.columns, 1))
    }
}

// The places along one side at which cell `cell` of the window lies inside the image.
typedef struct {
    int64_t first, count;
    int64_t pixel; // under the cell at the first place
} span;

static span span_of(const rk_window *window, int side, int cell, int64_t pixels, int64_t places) {
    const int64_t stride = window->stride[side];
    const int64_t start = (int64_t)cell - window->padding[side];
    const int64_t first = start < 0 ? (stride - 1 - start) / stride : 0;
    const int64_t end = start < pixels ? (pixels - 1 - start) / stride + 1 : 0;
    return (span){first, (end < places ? end : places) - first, start + first * stride};
}

RK_VECTORIZED static void move_patches(const element_mover *mover, rk_shape images,
                                       rk_shape patches, const rk_window *window) {
    const int64_t batch = images.extent[0];
    const int64_t channels = images.extent[1];
    const int64_t height = images.extent[2];
    const int64_t width = images.extent[3];
    const int64_t down = patches.extent[2];
    const int64_t across = patches.extent[3];
    if (mover->backward)
        clear(mover, 0, rk_shape_count(images));
    int64_t line = 0; // of the patches: one for each channel and cell
    for (int64_t channel = 0; channel < channels; channel++)
        for (int y = 0; y < window->kernel[0]; y++)
            for (int x = 0; x < window->kernel[1]; x++, line++) {
                const span rows = span_of(window, 0, y, height, down);
                const span columns = span_of(window, 1, x, width, across);
                if (!mover->backward) // a line at a time, which the cache can hold until it is
                                      // filled
                    clear(mover, line * batch * down * across, batch * down * across);
                for (int64_t image = 0; image < batch && columns.count > 0; image++)
                    move(*mover,
                         (rectangle){
                             .rows = rows.count,
                             .columns = columns.count,
                             .source_at =
                                 ((image * channels + channel) * height + rows.pixel) * width +
                                 columns.pixel,
                             .source_row = window->stride[0] * width,
                             .source_column = window->stride[1],
                             .picked_at = ((line * batch + image) * down + rows.first) * across +
                                          columns.first,
                             .picked_row = across,
                         });
            }
}

static rk_status walk_patches(rk_device *device, const rk_view *out, const rk_view *in,
                              const rk_window *window, bool backward) {
    if (rk_dtype_is_half(out->dtype)) {
        rk_upcast_views wide;
        if (!rk_upcast_operands(device, &wide, out, in, NULL))
            return device->error.status;
        return rk_downcast_result(
            &wide, walk_patches(device, &wide.views[0], &wide.views[1], window, backward));
    }
    const rk_view *images = backward ? out : in;
    const rk_view *patches = backward ? in : out;
    const element_mover mover = mover_between(images, patches, backward);
    move_patches(&mover, images->shape, patches->shape, window);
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
        rk_upcast_views wide;
        if (!rk_upcast_operands(device, &wide, out, in, NULL))
            return device->error.status;
        return rk_downcast_result(
            &wide, walk_rows(device, &wide.views[0], &wide.views[1], indices, lookup, backward));
    }
    const element_mover mover =
        backward ? mover_between(out, in, true) : mover_between(in, out, false);
    clear(&mover, 0, rk_shape_count(out->shape));
    const int64_t *index = rk_view_address(indices);
    const int64_t rows = mover.source && mover.picked ? 1 : 0; // NULL when empty
    for (int64_t i = 0; i < lookup->count; i++) {
        if (lookup->may_ignore && index[i] == RK_IGNORED_INDEX)
            continue;
        if (index[i] < 0 || index[i] >= lookup->range)
            return rk_bad_index(device, index[i], lookup->range);
        int64_t row = (lookup->table_each ? i * lookup->range : 0) + index[i];
        move(mover, (rectangle){.rows = rows,
                                .columns = lookup->width,
                                .source_at = row * lookup->width,
                                .source_column = 1,
                                .picked_at = i * lookup->width});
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
