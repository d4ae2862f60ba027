#include "runtime/tensor/compute.h"

#include "runtime/tensor/access.h"
#include "runtime/tensor/overlap.h"

static bool broadcasts_to(const rk_shape *from, const rk_shape *to) {
    const int added = to->axes - from->axes;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < from->axes; axis++)
        fits = from->extent[axis] == 1 || from->extent[axis] == to->extent[added + axis];
    return fits;
}

// Filled in where it lies: beside a small tensor's kernel, copying views would take longer.
static void view_broadcast(rk_view *view, const rk_tensor *x, const rk_shape *shape) {
    view->memory = x->memory;
    view->dtype = x->dtype;
    view->offset = x->offset;
    view->shape = *shape;
    int64_t stride = 1;
    for (int axis = shape->axes - 1, own = x->shape.axes - 1; axis >= 0; axis--, own--) {
        const int64_t extent = own >= 0 ? x->shape.extent[own] : 1;
        view->stride[axis] = extent == 1 ? 0 : stride;
        stride *= extent;
    }
}

// A kernel would overwrite such an operand, as in x -= x[0], before it had read it for the last
// time.
static bool is_repeated_part_of(const rk_tensor *x, const rk_tensor *out) {
    return x && rk_tensors_overlap(x, out) && rk_count(x) < rk_count(out);
}

__attribute__((cold)) static rk_status map_from_copies(rk_context *ctx, rk_tensor *out,
                                                       rk_formula formula, rk_operands operands) {
    rk_scope scope = rk_scope_open(ctx);
    const rk_tensor **inputs[] = {&operands.a, &operands.b, &operands.c};
    for (int i = 0; i < RK_LENGTH(inputs); i++)
        if (is_repeated_part_of(*inputs[i], out))
            *inputs[i] = rk_copy_to(ctx, *inputs[i], out->device);
    rk_map_into(ctx, out, formula, operands);
    return rk_scope_close(ctx, scope);
}

rk_status rk_map_into(rk_context *ctx, rk_tensor *out, rk_formula formula, rk_operands operands) {
    const char *label = rk_formula_label(formula);
    if (!rk_given(ctx, out, label) || !rk_use(ctx, RK_WRITES, out))
        return rk_status_of(ctx);
    const rk_tensor *inputs[] = {operands.a, operands.b, operands.c};
    const int count = rk_formula_operands(formula);
    rk_map_call call;
    call.formula = formula;
    call.p = operands.p;
    call.q = operands.q;
    view_broadcast(&call.out, out, &out->shape);
    for (int i = 0; i < RK_LENGTH(inputs) && i < count; i++) {
        if (!rk_given(ctx, inputs[i], label) || !rk_together(ctx, out, inputs[i], label) ||
            !rk_require(ctx, broadcasts_to(&inputs[i]->shape, &out->shape), RK_BAD_SHAPE,
                        "%s: %s does not broadcast to %s", label,
                        rk_shape_label(inputs[i]->shape).text, rk_shape_label(out->shape).text) ||
            !rk_use(ctx, RK_READS, inputs[i]))
            return rk_status_of(ctx);
        if (is_repeated_part_of(inputs[i], out))
            return map_from_copies(ctx, out, formula, operands);
        view_broadcast(&call.in[i], inputs[i], &out->shape);
    }
    if (rk_count(out) == 0)
        return RK_OK;
    return rk_kernel_done(ctx, out->device, out->device->kernels->map(out->device, &call));
}

rk_tensor *rk_map(rk_context *ctx, rk_formula formula, rk_operands operands) {
    const char *label = rk_formula_label(formula);
    if (!rk_given(ctx, operands.a, label))
        return NULL;
    rk_shape shape = operands.a->shape;
    const rk_tensor *others[] = {operands.b, operands.c};
    for (int i = 0; i < RK_LENGTH(others); i++)
        if (others[i] && !broadcasts_to(&others[i]->shape, &shape) &&
            !rk_require(ctx, rk_shape_broadcast(shape, others[i]->shape, &shape), RK_BAD_SHAPE,
                        "%s: shapes %s and %s do not fit", label, rk_shape_label(shape).text,
                        rk_shape_label(others[i]->shape).text))
            return NULL;
    rk_tensor *out = rk_empty(ctx, operands.a->device, operands.a->dtype, shape);
    return rk_map_into(ctx, out, formula, operands) == RK_OK ? out : NULL;
}

rk_status rk_fill(rk_context *ctx, rk_tensor *x, double value) {
    return rk_map_into(ctx, x, RK_FILL, (rk_operands){.p = value});
}

rk_status rk_scale_in_place(rk_context *ctx, rk_tensor *x, double factor) {
    return rk_map_into(ctx, x, RK_AFFINE, (rk_operands){.a = x, .p = factor});
}

rk_status rk_add_in_place(rk_context *ctx, rk_tensor *x, const rk_tensor *addend) {
    return rk_map_into(ctx, x, RK_ADD, (rk_operands){.a = x, .b = addend});
}

rk_tensor *rk_full(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape,
                   double value) {
    rk_tensor *x = rk_empty(ctx, device, dtype, shape);
    return rk_fill(ctx, x, value) == RK_OK ? x : NULL;
}

rk_tensor *rk_zeros_like(rk_context *ctx, const rk_tensor *x) {
    return rk_given(ctx, x, "zeros_like") ? rk_full(ctx, x->device, x->dtype, x->shape, 0) : NULL;
}

rk_tensor *rk_uniform(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape,
                      rk_rng *rng, double low, double high) {
    rk_scope scope = rk_scope_open(ctx);
    if (rk_dtype_is_half(dtype)) {
        rk_tensor *drawn = rk_uniform(ctx, device, RK_F32, shape, rng, low, high);
        return rk_scope_return(ctx, scope, rk_expand(ctx, drawn, dtype, shape));
    }
    rk_tensor *out = rk_empty(ctx, device, dtype, shape);
    rk_tensor *unit = rk_dtype_is_floating(dtype) ? out : rk_empty(ctx, device, RK_F32, shape);
    if (!rk_failed(ctx) && rk_count(unit) > 0) {
        rk_view view = rk_view_of(unit);
        rk_kernel_done(ctx, device, device->kernels->random(device, &view, rng->key, rng->counter));
        rng->counter += rk_count(unit);
    }
    if (unit != out || low != 0 || high != 1)
        rk_map_into(ctx, out, RK_AFFINE, (rk_operands){.a = unit, .p = high - low, .q = low});
    return rk_scope_return(ctx, scope, out);
}

rk_status rk_copy_into(rk_context *ctx, rk_tensor *out, const rk_tensor *x) {
    if (!rk_given(ctx, out, "copy") || !rk_given(ctx, x, "copy") ||
        !rk_require(ctx, out->dtype == x->dtype && rk_count(out) == rk_count(x), RK_BAD_SHAPE,
                    "copy: %s does not fit %s", rk_tensor_label(x).text,
                    rk_tensor_label(out).text) ||
        !rk_use(ctx, RK_READS, x) || !rk_use(ctx, RK_WRITES, out))
        return rk_status_of(ctx);
    rk_view to = rk_view_of(out);
    rk_view from = rk_view_of(x);
    rk_error error;
    rk_status status = rk_device_copy(&to, &from, &error);
    return status == RK_OK ? RK_OK : rk_fail(ctx, status, "%s", error.message);
}

rk_tensor *rk_copy_to(rk_context *ctx, const rk_tensor *x, rk_device *device) {
    if (!rk_given(ctx, x, "copy"))
        return NULL;
    rk_tensor *out = rk_empty(ctx, device, x->dtype, x->shape);
    return rk_copy_into(ctx, out, x) == RK_OK ? out : NULL;
}

rk_tensor *rk_expand(rk_context *ctx, const rk_tensor *x, rk_dtype dtype, rk_shape shape) {
    if (!rk_given(ctx, x, "expand"))
        return NULL;
    rk_tensor *out = rk_empty(ctx, x->device, dtype, shape);
    return rk_map_into(ctx, out, RK_COPY, (rk_operands){.a = x}) == RK_OK ? out : NULL;
}

// x with the axes that `kept` has first, so that each result is one run of consecutive elements.
static rk_view runs_view(const rk_tensor *x, rk_shape kept) {
    rk_view own = rk_view_of(x);
    rk_view view = own;
    int added = x->shape.axes - kept.axes;
    int next = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int axis = 0; axis < x->shape.axes; axis++) {
            bool reduced = axis < added || kept.extent[axis - added] == 1;
            if (reduced == (pass == 1)) {
                view.shape.extent[next] = own.shape.extent[axis];
                view.stride[next++] = own.stride[axis];
            }
        }
    return view;
}

rk_status rk_reduce_into(rk_context *ctx, rk_tensor *out, rk_reduction how, const rk_tensor *x) {
    if (!rk_together(ctx, out, x, "reduce") ||
        !rk_require(ctx, broadcasts_to(&out->shape, &x->shape), RK_BAD_SHAPE,
                    "reduce: %s does not reduce to %s", rk_shape_label(x->shape).text,
                    rk_shape_label(out->shape).text) ||
        !rk_use(ctx, RK_READS, x) || !rk_use(ctx, RK_WRITES, out) || rk_count(out) == 0)
        return rk_status_of(ctx);
    rk_view result = rk_view_of(out);
    rk_view runs = runs_view(x, out->shape);
    return rk_kernel_done(ctx, x->device,
                          x->device->kernels->reduce(x->device, how, &result, &runs));
}

rk_tensor *rk_reduce_to(rk_context *ctx, rk_reduction how, const rk_tensor *x, rk_shape shape) {
    if (!rk_given(ctx, x, "reduce"))
        return NULL;
    rk_tensor *out = rk_empty(ctx, x->device, x->dtype, shape);
    return rk_reduce_into(ctx, out, how, x) == RK_OK ? out : NULL;
}
