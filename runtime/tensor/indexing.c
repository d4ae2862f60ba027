// Operations that read elements by index: look-ups and image patches.
#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/im2col.h"
#include "runtime/tensor/ops.h"

static rk_tensor *lookup_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    rk_device *device = gradient->device;
    rk_tensor *table = rk_empty(ctx, device, gradient->dtype, node->inputs[input].shape);
    if (rk_count(table) > 0 && rk_use(ctx, RK_READS, gradient) &&
        rk_use(ctx, RK_READS, node->saved[0])) {
        rk_view views[] = {rk_view_of(table), rk_view_of(gradient), rk_view_of(node->saved[0])};
        rk_kernel_done(
            ctx, device,
            device->kernels->put(device, &views[0], &views[1], &views[2], node->settings));
    }
    return table;
}

static bool can_index(rk_context *ctx, const rk_tensor *table, const rk_tensor *indices,
                      const char *operation) {
    return rk_together(ctx, table, indices, operation) &&
           rk_require(ctx, rk_dtype_is_floating(table->dtype) && indices->dtype == RK_I64,
                      RK_BAD_SHAPE,
                      "%s: needs floating-point values and i64 indices, not %s and %s", operation,
                      rk_tensor_label(table).text, rk_tensor_label(indices).text);
}

static rk_tensor *look_up(rk_context *ctx, const char *name, rk_tensor *table, rk_tensor *indices,
                          rk_lookup lookup, rk_shape shape) {
    rk_device *device = table->device;
    rk_tensor *rows = rk_empty(ctx, device, table->dtype, shape);
    if (rk_count(rows) > 0 && rk_use(ctx, RK_READS, table) && rk_use(ctx, RK_READS, indices)) {
        rk_view views[] = {rk_view_of(rows), rk_view_of(table), rk_view_of(indices)};
        rk_kernel_done(ctx, device,
                       device->kernels->take(device, &views[0], &views[1], &views[2], &lookup));
    }
    return rk_record(ctx, rows,
                     (rk_operation){.name = name,
                                    .derivative = lookup_derivative,
                                    .saved = {indices},
                                    RK_INPUTS(table),
                                    RK_SETTINGS(lookup)});
}

rk_tensor *rk_take_rows(rk_context *ctx, rk_tensor *table, rk_tensor *indices) {
    if (!can_index(ctx, table, indices, "take_rows") ||
        !rk_require(ctx, table->shape.axes == 2 && indices->shape.axes < RK_MAX_AXES, RK_BAD_SHAPE,
                    "take_rows: cannot index %s with %s", rk_tensor_label(table).text,
                    rk_tensor_label(indices).text))
        return NULL;
    rk_lookup lookup = {
        .count = rk_count(indices), .range = rk_extent(table, 0), .width = rk_extent(table, 1)};
    rk_shape shape = indices->shape;
    shape.extent[shape.axes++] = lookup.width;
    return look_up(ctx, "take_rows", table, indices, lookup, shape);
}

rk_tensor *rk_pick(rk_context *ctx, rk_tensor *x, rk_tensor *indices) {
    if (!can_index(ctx, x, indices, "pick"))
        return NULL;
    rk_shape leading = x->shape;
    leading.axes--;
    if (!rk_require(ctx, rk_shape_equal(leading, indices->shape), RK_BAD_SHAPE,
                    "pick: %s needs an index for each row of its last axis, not %s",
                    rk_tensor_label(x).text, rk_tensor_label(indices).text))
        return NULL;
    rk_lookup lookup = {.count = rk_count(indices),
                        .range = rk_extent(x, -1),
                        .width = 1,
                        .table_each = true,
                        .may_ignore = true};
    return look_up(ctx, "pick", x, indices, lookup, leading);
}

rk_status rk_fold_into(rk_context *ctx, rk_tensor *images, const rk_tensor *patches,
                       const rk_window *window) {
    if (rk_count(images) == 0 || !rk_use(ctx, RK_READS, patches) || !rk_use(ctx, RK_WRITES, images))
        return rk_status_of(ctx);
    rk_device *device = images->device;
    rk_view views[] = {rk_view_of(images), rk_view_of(patches)};
    return rk_kernel_done(ctx, device, device->kernels->fold(device, &views[0], &views[1], window));
}

static rk_tensor *unfold_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    rk_tensor *images = rk_empty(ctx, gradient->device, gradient->dtype, node->inputs[input].shape);
    rk_fold_into(ctx, images, gradient, node->settings);
    return images;
}

// How many places the window takes along one side of the image; 0 if it does not fit.
static int64_t window_places(const rk_tensor *images, const rk_window *window, int side) {
    int64_t room =
        rk_extent(images, 2 + side) + 2 * (int64_t)window->padding[side] - window->kernel[side];
    if (window->kernel[side] < 1 || window->stride[side] < 1 || window->padding[side] < 0 ||
        room < 0)
        return 0;
    return room / window->stride[side] + 1;
}

bool rk_find_im2col_shape(rk_context *ctx, const rk_tensor *images, const rk_window *window,
                          rk_shape *patches) {
    int64_t down = window_places(images, window, 0);
    int64_t across = window_places(images, window, 1);
    rk_shape patch = RK_SHAPE(rk_extent(images, 1), window->kernel[0], window->kernel[1]);
    if (!rk_given(ctx, images, "unfold") ||
        !rk_require(ctx,
                    images->shape.axes == 4 && rk_dtype_is_floating(images->dtype) && down &&
                        across && rk_shape_is_valid(patch),
                    RK_BAD_SHAPE, "unfold: a %dx%d window cannot slide over %s", window->kernel[0],
                    window->kernel[1], rk_tensor_label(images).text))
        return false;
    *patches = RK_SHAPE(rk_shape_count(patch), rk_extent(images, 0), down, across);
    return true;
}

rk_tensor *rk_unfold(rk_context *ctx, rk_tensor *images, rk_window window) {
    rk_shape shape;
    if (!rk_find_im2col_shape(ctx, images, &window, &shape))
        return NULL;
    rk_device *device = images->device;
    rk_tensor *patches = rk_empty(ctx, device, images->dtype, shape);
    if (rk_count(patches) > 0 && rk_use(ctx, RK_READS, images)) {
        rk_view views[] = {rk_view_of(patches), rk_view_of(images)};
        rk_kernel_done(ctx, device, device->kernels->unfold(device, &views[0], &views[1], &window));
    }
    return rk_record(ctx, patches,
                     (rk_operation){.name = "unfold",
                                    .derivative = unfold_derivative,
                                    RK_INPUTS(images),
                                    RK_SETTINGS(window)});
}
