// Operations that rearrange or move elements without changing them.
#include <inttypes.h>

#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/ops.h"

// `in` is a view of x, and `out` one of a new tensor.
static rk_status copy_strided(rk_context *ctx, const rk_tensor *x, rk_view out, rk_view in) {
    if (!rk_use(ctx, RK_READS, x) || rk_shape_count(out.shape) == 0)
        return rk_status_of(ctx);
    rk_map_call call = {.formula = RK_COPY, .out = out, .in = {in}};
    return rk_kernel_done(ctx, x->device, x->device->kernels->map(x->device, &call));
}

static rk_tensor *copy_of_view(rk_context *ctx, const rk_tensor *x, rk_view view) {
    rk_tensor *out = rk_empty(ctx, x->device, view.dtype, view.shape);
    return out && copy_strided(ctx, x, rk_view_of(out), view) == RK_OK ? out : NULL;
}

static bool resolve_axis(rk_context *ctx, const rk_tensor *x, int *axis, const char *operation) {
    if (!rk_given(ctx, x, operation) ||
        !rk_require(ctx, *axis >= -x->shape.axes && *axis < x->shape.axes, RK_BAD_SHAPE,
                    "%s: %s has no axis %d", operation, rk_tensor_label(x).text, *axis))
        return false;
    if (*axis < 0)
        *axis += x->shape.axes;
    return true;
}

static rk_tensor *reshape_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                     int input) {
    return rk_reshape(ctx, gradient, node->inputs[input].shape);
}

rk_tensor *rk_reshape(rk_context *ctx, rk_tensor *x, rk_shape shape) {
    if (!rk_given(ctx, x, "reshape") ||
        !rk_require(ctx, rk_shape_is_valid(shape) && rk_shape_count(shape) == rk_count(x),
                    RK_BAD_SHAPE, "reshape: %s cannot become %s", rk_shape_label(x->shape).text,
                    rk_shape_label(shape).text))
        return NULL;
    return rk_record(
        ctx, rk_alias(ctx, x, 0, shape),
        (rk_operation){.name = "reshape", .derivative = reshape_derivative, RK_INPUTS(x)});
}

rk_tensor *rk_reshape_rest(rk_context *ctx, rk_tensor *x, rk_shape leading) {
    if (!rk_given(ctx, x, "reshape") ||
        !rk_require(ctx,
                    rk_shape_is_valid(leading) && leading.axes < RK_MAX_AXES &&
                        rk_shape_count(leading) > 0,
                    RK_BAD_SHAPE, "reshape: the extent that follows %s cannot be deduced from %s",
                    rk_shape_label(leading).text, rk_tensor_label(x).text))
        return NULL;
    rk_shape shape = leading;
    shape.extent[shape.axes++] = rk_count(x) / rk_shape_count(leading);
    return rk_reshape(ctx, x, shape);
}

static rk_tensor *permute_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                     int input) {
    (void)input;
    return rk_permute(ctx, gradient, node->settings);
}

rk_tensor *rk_permute(rk_context *ctx, rk_tensor *x, const int *order) {
    if (!rk_given(ctx, x, "permute"))
        return NULL;
    rk_view own = rk_view_of(x);
    rk_view permuted = own;
    int inverse[RK_MAX_AXES] = {0};
    bool taken[RK_MAX_AXES] = {false};
    for (int axis = 0; axis < x->shape.axes; axis++) {
        int from = order[axis];
        if (!rk_require(ctx, from >= 0 && from < x->shape.axes && !taken[from], RK_INVALID,
                        "permute: the order must name each axis of %s once",
                        rk_tensor_label(x).text))
            return NULL;
        taken[from] = true;
        inverse[from] = axis;
        permuted.shape.extent[axis] = own.shape.extent[from];
        permuted.stride[axis] = own.stride[from];
    }
    return rk_record(ctx, copy_of_view(ctx, x, permuted),
                     (rk_operation){.name = "permute",
                                    .derivative = permute_derivative,
                                    RK_INPUTS(x),
                                    RK_SETTINGS(inverse)});
}

typedef struct {
    int axis;
    int64_t first, length;
} slice_range;

static rk_view view_of_range(const rk_tensor *x, slice_range range) {
    rk_view view = rk_view_of(x);
    view.offset += range.first * view.stride[range.axis];
    view.shape.extent[range.axis] = range.length;
    return view;
}

static rk_tensor *slice_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                   int input) {
    rk_tensor *whole =
        rk_full(ctx, gradient->device, gradient->dtype, node->inputs[input].shape, 0);
    if (whole)
        copy_strided(ctx, gradient, view_of_range(whole, *(const slice_range *)node->settings),
                     rk_view_of(gradient));
    return whole;
}

rk_tensor *rk_slice(rk_context *ctx, rk_tensor *x, int axis, int64_t first, int64_t length) {
    if (!resolve_axis(ctx, x, &axis, "slice") ||
        !rk_require(ctx, first >= 0 && length >= 0 && length <= rk_extent(x, axis) - first,
                    RK_BAD_SHAPE, "slice: axis %d of %s has no %" PRId64 " entries from %" PRId64,
                    axis, rk_tensor_label(x).text, length, first))
        return NULL;
    slice_range range = {axis, first, length};
    rk_view view = view_of_range(x, range);
    rk_tensor *out = axis == 0 ? rk_alias(ctx, x, view.offset - x->offset, view.shape)
                               : copy_of_view(ctx, x, view);
    return rk_record(
        ctx, out,
        (rk_operation){
            .name = "slice", .derivative = slice_derivative, RK_INPUTS(x), RK_SETTINGS(range)});
}

static rk_tensor *concat_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    int axis = *(const int *)node->settings;
    int64_t first = 0;
    for (int i = 0; i < input; i++)
        first += node->inputs[i].shape.extent[axis];
    return rk_slice(ctx, gradient, axis, first, node->inputs[input].shape.extent[axis]);
}

static bool can_join(const rk_tensor *a, const rk_tensor *b, int axis) {
    rk_shape but_for_axis = b->shape;
    but_for_axis.extent[axis] = a->shape.extent[axis];
    return a->dtype == b->dtype && rk_shape_equal(a->shape, but_for_axis);
}

rk_tensor *rk_concat(rk_context *ctx, rk_tensor *const *parts, int count, int axis) {
    if (!rk_require(ctx, count > 0, RK_INVALID, "concat: there is nothing to join") ||
        !resolve_axis(ctx, parts[0], &axis, "concat"))
        return NULL;
    rk_shape shape = parts[0]->shape;
    for (int i = 1; i < count; i++) {
        if (!rk_together(ctx, parts[0], parts[i], "concat") ||
            !rk_require(ctx, can_join(parts[0], parts[i], axis), RK_BAD_SHAPE,
                        "concat: %s and %s cannot be joined on axis %d",
                        rk_tensor_label(parts[0]).text, rk_tensor_label(parts[i]).text, axis))
            return NULL;
        shape.extent[axis] += rk_extent(parts[i], axis);
    }
    rk_tensor *out = rk_empty(ctx, parts[0]->device, parts[0]->dtype, shape);
    slice_range range = {.axis = axis};
    for (int i = 0; out && i < count; i++, range.first += range.length) {
        range.length = rk_extent(parts[i], axis);
        copy_strided(ctx, parts[i], view_of_range(out, range), rk_view_of(parts[i]));
    }
    return rk_record(ctx, out,
                     (rk_operation){.name = "concat",
                                    .derivative = concat_derivative,
                                    .inputs = parts,
                                    .input_count = count,
                                    RK_SETTINGS(axis)});
}

static rk_tensor *transfer_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                      int input) {
    return rk_to(ctx, gradient, node->inputs[input].device);
}

rk_tensor *rk_transfer_into(rk_context *ctx, rk_tensor *x, rk_tensor *storage) {
    if (rk_copy_into(ctx, storage, x) != RK_OK)
        return NULL;
    return rk_record(
        ctx, rk_alias(ctx, storage, 0, x->shape),
        (rk_operation){.name = "transfer", .derivative = transfer_derivative, RK_INPUTS(x)});
}

rk_tensor *rk_to(rk_context *ctx, rk_tensor *x, rk_device *device) {
    if (!rk_given(ctx, x, "to"))
        return NULL;
    if (x->device == device)
        return x;
    return rk_transfer_into(ctx, x, rk_empty(ctx, device, x->dtype, x->shape));
}
