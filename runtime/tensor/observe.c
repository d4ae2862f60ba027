#include "runtime/tensor/observe.h"

#include <string.h>

#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"

// Where they lie, or else a copy in the current scope.
static const void *values_of(rk_context *ctx, const rk_tensor *x) {
    rk_view view = rk_view_of(x);
    const void *in_place =
        rk_count(x) > 0 && rk_use(ctx, RK_READS, x) ? rk_view_in_host_memory(&view) : NULL;
    if (in_place)
        return in_place;
    char *copy = RK_NEW(ctx, char, rk_bytes(x));
    rk_read(ctx, x, copy);
    return copy;
}

static rk_status publish(rk_context *ctx, const char *name, const rk_tensor *x, int64_t first_row) {
    rk_tensor_event event = {.absent = !x, .first_row = first_row};
    if (!ctx->recorder.record ||
        !rk_require(ctx, strlen(name) < sizeof event.name, RK_INVALID,
                    "observe: the name %s is longer than %zu letters", name, sizeof event.name - 1))
        return rk_status_of(ctx);
    rk_text_copy(event.name, sizeof event.name, name);
    rk_scope scope = rk_scope_open(ctx);
    const void *values = NULL;
    if (x) {
        event.dtype = x->dtype;
        event.shape = x->shape;
        values = values_of(ctx, x);
    }
    if (!rk_failed(ctx))
        rk_emit(ctx, (rk_event){.kind = RK_EVENT_TENSOR,
                                .body = &event,
                                .body_size = sizeof event,
                                .tail = values,
                                .tail_size = rk_bytes(x)});
    return rk_scope_close(ctx, scope);
}

rk_status rk_observe(rk_context *ctx, const char *name, const rk_tensor *x) {
    return publish(ctx, name, x, RK_WHOLE_TENSOR);
}

rk_status rk_observe_rows(rk_context *ctx, const char *name, const rk_tensor *rows,
                          int64_t first_row) {
    if (!rk_given(ctx, rows, "observe_rows") ||
        !rk_require(ctx, rows->shape.axes > 0 && first_row >= 0, RK_INVALID,
                    "observe_rows: %s must have rows, and start at row 0 or later", name))
        return rk_status_of(ctx);
    return publish(ctx, name, rows, first_row);
}

rk_memory_event rk_memory_in_use(const rk_context *ctx) {
    rk_memory_event use = {0};
    for (int i = 0; i < ctx->device_count; i++)
        use.live_bytes += ctx->devices[i]->live_bytes;
    const rk_tensor *oldest = NULL;
    for (const rk_tensor *x = ctx->newest_tensor; x && ctx->live_nodes > 0; x = x->older)
        if (x->node) {
            use.activations++;
            use.activation_bytes += rk_bytes(x);
            oldest = x;
        }
    if (oldest)
        use.oldest_activation =
            rk_label_of("%s from %s", rk_tensor_label(oldest).text, oldest->node->name);
    return use;
}

rk_status rk_end_step(rk_context *ctx) {
    if (rk_verify_devices(ctx) != RK_OK)
        return rk_status_of(ctx);
    rk_memory_event use = rk_memory_in_use(ctx);
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_STEP_END, .body = &use, .body_size = sizeof use});
    ctx->step++;
    return RK_OK;
}
