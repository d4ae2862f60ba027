#include "runtime/tensor/tensor.h"

#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"

static void drop_history(rk_tensor *x) {
    struct rk_node *node = x->node;
    rk_tensor *grad = x->grad;
    x->node = NULL;
    x->grad = NULL;
    rk_node_release(node);
    rk_release(grad);
}

static void destroy(rk_tensor *x) {
    drop_history(x);
    rk_memory_release(x->memory);
    *x->link = x->older;
    if (x->older)
        x->older->link = x->link;
    rk_heap_give(x);
}

void rk_release(rk_tensor *x) {
    if (x && --x->references == 0)
        destroy(x);
}

void rk_reclaim_tensors(rk_context *ctx) {
    // Pin them all first, so that none is freed through another's history during the walk.
    for (rk_tensor *x = ctx->newest_tensor; x; x = x->older)
        rk_retain(x);
    for (rk_tensor *x = ctx->newest_tensor; x; x = x->older)
        drop_history(x);
    for (rk_tensor *x = ctx->newest_tensor, *older = NULL; x; x = older) {
        older = x->older;
        destroy(x);
    }
}

void rk_hold(rk_tensor **holder, rk_tensor *x) {
    rk_tensor *previous = *holder;
    *holder = rk_retain(x);
    rk_release(previous);
}

static void release_from_scope(void *x) {
    rk_release(x);
}

rk_tensor *rk_keep(rk_context *ctx, rk_tensor *x) {
    return rk_own(ctx, rk_retain(x), release_from_scope);
}

rk_tensor *rk_scope_return(rk_context *ctx, rk_scope scope, rk_tensor *result) {
    result = rk_failed(ctx) ? NULL : rk_retain(result);
    rk_scope_close(ctx, scope);
    return rk_own(ctx, result, release_from_scope);
}

// Takes over the caller's reference to `memory`. The fields are set one by one, because clearing
// the whole first takes longer than all the rest.
static rk_tensor *create(rk_context *ctx, rk_device *device, rk_dtype dtype, const rk_shape *shape,
                         rk_memory *memory, int64_t offset) {
    rk_tensor *x = rk_allocated(ctx, rk_heap_take(ctx->heap, sizeof *x));
    if (!x) {
        rk_memory_release(memory);
        return NULL;
    }
    x->shape = *shape;
    x->dtype = x->grad_dtype = dtype;
    x->device = device;
    x->requires_grad = false;
    x->grad = NULL;
    x->node = NULL;
    x->memory = memory;
    x->offset = offset;
    x->hooks = NULL;
    x->gradients_due = 0;
    x->references = 1;
    x->older = ctx->newest_tensor;
    x->link = &ctx->newest_tensor;
    if (x->older)
        x->older->link = &x->older;
    ctx->newest_tensor = x;
    return rk_own(ctx, x, release_from_scope);
}

rk_tensor *rk_empty(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape) {
    if (!rk_require(ctx, rk_shape_is_valid(shape), RK_BAD_SHAPE,
                    "no tensor can have a negative extent, over %d axes or over 2^40 elements",
                    RK_MAX_AXES))
        return NULL;
    rk_memory *memory =
        rk_memory_allocate(device, rk_shape_count(shape) * (int64_t)rk_dtype_size(dtype));
    if (!memory) {
        rk_kernel_done(ctx, device, device->error.status);
        return NULL;
    }
    return create(ctx, device, dtype, &shape, memory, 0);
}

rk_tensor *rk_tensor_from(rk_context *ctx, rk_device *device, rk_dtype dtype, rk_shape shape,
                          const void *values) {
    rk_tensor *x = rk_empty(ctx, device, dtype, shape);
    return rk_write(ctx, x, values) == RK_OK ? x : NULL;
}

rk_tensor *rk_alias(rk_context *ctx, const rk_tensor *x, int64_t first, rk_shape shape) {
    if (!rk_given(ctx, x, "alias") ||
        !rk_require(ctx,
                    rk_shape_is_valid(shape) && first >= 0 &&
                        first <= rk_count(x) - rk_shape_count(shape),
                    RK_BAD_SHAPE, "alias: the view reaches outside %s", rk_tensor_label(x).text))
        return NULL;
    return create(ctx, x->device, x->dtype, &shape, rk_memory_retain(x->memory), x->offset + first);
}

rk_tensor *rk_detach(rk_context *ctx, const rk_tensor *x) {
    if (!rk_given(ctx, x, "detach"))
        return NULL;
    return create(ctx, x->device, x->dtype, &x->shape, rk_memory_retain(x->memory), x->offset);
}

rk_status rk_set_storage(rk_context *ctx, rk_tensor *x, const rk_tensor *source) {
    if (!rk_together(ctx, x, source, "set_storage") ||
        !rk_require(ctx, rk_shape_equal(x->shape, source->shape), RK_BAD_SHAPE,
                    "set_storage: %s does not fit %s", rk_tensor_label(source).text,
                    rk_tensor_label(x).text))
        return rk_status_of(ctx);
    rk_memory *previous = x->memory;
    x->memory = rk_memory_retain(source->memory);
    x->offset = source->offset;
    x->dtype = source->dtype;
    // A loan of x now covers the new memory.
    int *lent_until = &rk_memory_status_of(x->memory)->lent_until;
    if (*lent_until < rk_memory_status_of(previous)->lent_until)
        *lent_until = rk_memory_status_of(previous)->lent_until;
    rk_memory_release(previous);
    return RK_OK;
}

rk_label rk_tensor_label(const rk_tensor *x) {
    return rk_label_of("%s%s", rk_dtype_name(x->dtype), rk_shape_label(x->shape).text);
}

rk_status rk_read_lent(rk_context *ctx, const rk_tensor *x, void *values) {
    if (rk_failed(ctx) || rk_count(x) == 0)
        return rk_status_of(ctx);
    rk_view view = rk_view_of(x);
    rk_kernel_done(ctx, x->device, x->device->kernels->download(x->device, values, &view));
    return rk_verify_devices(ctx);
}

rk_status rk_write_lent(rk_context *ctx, rk_tensor *x, const void *values) {
    if (rk_failed(ctx) || rk_count(x) == 0)
        return rk_status_of(ctx);
    rk_view view = rk_view_of(x);
    return rk_kernel_done(ctx, x->device, x->device->kernels->upload(x->device, &view, values));
}

rk_status rk_read(rk_context *ctx, const rk_tensor *x, void *values) {
    return rk_given(ctx, x, "read") && rk_use(ctx, RK_READS, x) ? rk_read_lent(ctx, x, values)
                                                                : rk_status_of(ctx);
}

rk_status rk_write(rk_context *ctx, rk_tensor *x, const void *values) {
    return rk_given(ctx, x, "write") && rk_use(ctx, RK_WRITES, x) ? rk_write_lent(ctx, x, values)
                                                                  : rk_status_of(ctx);
}

double rk_item(rk_context *ctx, const rk_tensor *x) {
    int64_t element = 0; // room for any dtype
    if (!rk_given(ctx, x, "item") ||
        !rk_require(ctx, rk_count(x) == 1, RK_BAD_SHAPE, "item: %s is not one number",
                    rk_tensor_label(x).text) ||
        rk_read(ctx, x, &element) != RK_OK)
        return 0;
    return rk_dtype_load(x->dtype, &element, 0);
}

// The failure has no location: this line would say nothing, and the module's name says more.
bool rk_together(rk_context *ctx, const rk_tensor *a, const rk_tensor *b, const char *operation) {
    if (!rk_given(ctx, a, operation) || !rk_given(ctx, b, operation))
        return false;
    if (a->device != b->device)
        rk_fail_at(ctx, (rk_location){0}, RK_WRONG_DEVICE,
                   "%s: one operand is on %s and another on %s", operation,
                   rk_device_label(a->device).text, rk_device_label(b->device).text);
    return a->device == b->device;
}

rk_view rk_view_of(const rk_tensor *x) {
    return rk_view_contiguous(x->memory, x->dtype, x->offset, x->shape);
}

rk_status rk_verify_devices(rk_context *ctx) {
    for (int i = 0; i < ctx->device_count && !rk_failed(ctx); i++)
        if (ctx->devices[i]->kernels->verify)
            rk_kernel_done(ctx, ctx->devices[i], ctx->devices[i]->kernels->verify(ctx->devices[i]));
    return rk_status_of(ctx);
}
