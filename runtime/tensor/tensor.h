// Tensors: contiguous, row-major, counted references to device memory. Any extent may be zero.
#pragma once

#include "runtime/base/context.h"
#include "runtime/device/device.h"

typedef struct rk_tensor rk_tensor;

struct rk_tensor {
    rk_shape shape;
    rk_dtype dtype;
    rk_device *device;

    bool requires_grad;
    rk_tensor *grad;      // a leaf's gradient, retained; NULL is absent, which is not zero
    rk_dtype grad_dtype;  // that it adds up in; starts as the tensor's own
    struct rk_node *node; // the operation that made it, retained; NULL for a leaf

    // The runtime's own.
    rk_memory *memory;
    int64_t offset; // in elements
    int references;
    struct rk_hook *hooks;
    int gradients_due;        // contributions that a running backward still owes this leaf
    rk_tensor *older, **link; // in the context's list of live tensors; `link` points at this one
};

// Making tensors

rk_tensor *rk_empty(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape);
rk_tensor *rk_tensor_from(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape,
                          const void *values);

// A tensor over some of x's memory, from element `first` on, without x's history.
rk_tensor *rk_alias(rk_context *ctx, const rk_tensor *x, int64_t first, rk_shape shape);
rk_tensor *rk_detach(rk_context *ctx, const rk_tensor *x);

// Gives x the memory and dtype of `source`, which has its shape. Whoever holds x sees the change.
rk_status rk_set_storage(rk_context *ctx, rk_tensor *x, const rk_tensor *source);

// Holding tensors. All of these take NULL.

static inline rk_tensor *rk_retain(rk_tensor *x) {
    if (x)
        x->references++;
    return x;
}

void rk_release(rk_tensor *x);

// Points a long-lived holder at `x`, retaining it, and releases what it held.
void rk_hold(rk_tensor **holder, rk_tensor *x);

// Gives the current scope a reference to `x`.
rk_tensor *rk_keep(rk_context *ctx, rk_tensor *x);

// Closes a scope and passes its result to the one around it. NULL if anything failed.
rk_tensor *rk_scope_return(rk_context *ctx, rk_scope scope, rk_tensor *result);

// Frees the tensors that were never released, as a context ends.
void rk_reclaim_tensors(rk_context *ctx);

// Looking at tensors. The first three give 0 for NULL.

static inline int64_t rk_count(const rk_tensor *x) {
    int64_t count = x != NULL;
    for (int axis = 0; x && axis < x->shape.axes; axis++)
        count *= x->shape.extent[axis];
    return count;
}

static inline int64_t rk_bytes(const rk_tensor *x) {
    return x ? rk_count(x) * (int64_t)rk_dtype_size(x->dtype) : 0;
}

// From the end if `axis` is negative; 0 if x has no such axis.
static inline int64_t rk_extent(const rk_tensor *x, int axis) {
    if (!x || axis >= x->shape.axes || axis < -x->shape.axes)
        return 0;
    return x->shape.extent[axis < 0 ? axis + x->shape.axes : axis];
}

// "f32[2,3]".
rk_label rk_tensor_label(const rk_tensor *x);

// `values` has the tensor's own dtype and count. Reading waits for the device, and writing does
// not.
rk_status rk_read(rk_context *ctx, const rk_tensor *x, void *values);
rk_status rk_write(rk_context *ctx, rk_tensor *x, const void *values);
double rk_item(rk_context *ctx, const rk_tensor *x); // the only element; 0 on failure

// For writing operations

// True if nothing has failed and `x` is a tensor. Otherwise fails in the name of `operation`.
#define rk_given(ctx, x, operation)                                                                \
    rk_require(ctx, (x) != NULL, RK_INVALID, "%s: an argument is not a tensor", operation)

// True if nothing has failed, and both are tensors on one device.
bool rk_together(rk_context *ctx, const rk_tensor *a, const rk_tensor *b, const char *operation);

rk_view rk_view_of(const rk_tensor *x);

// Takes a kernel's status into the context, with the device's explanation.
static inline rk_status rk_kernel_done(rk_context *ctx, const rk_device *device, rk_status status) {
    if (status == RK_OK)
        return RK_OK;
    return rk_fail_at(ctx, (rk_location){0}, status, "%s", device->error.message);
}

// Takes in what the rank's devices have found wrong after a call returned. A read does this, and so
// does the end of a step or of the rank.
rk_status rk_verify_devices(rk_context *ctx);
