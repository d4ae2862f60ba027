#include "runtime/base/context.h"

#include <limits.h>
#include <string.h>

rk_status rk_fail_at(rk_context *ctx, rk_location where, rk_status status, const char *format,
                     ...) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    va_list arguments;
    va_start(arguments, format);
    rk_error_vset(&ctx->error, status, format, arguments);
    va_end(arguments);
    ctx->error.where = where;
    rk_emit_text(ctx, RK_EVENT_FAILED, ctx->error.message);
    return status;
}

bool rk_recover(rk_context *ctx, rk_status status) {
    if (!rk_failed(ctx) || rk_status_of(ctx) != status)
        return false;
    ctx->error = (rk_error){0};
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_RECOVERED});
    return true;
}

rk_status rk_scope_close(rk_context *ctx, rk_scope scope) {
    while (ctx->cleanups.count > scope.depth) {
        rk_cleanup cleanup = ctx->cleanups.items[--ctx->cleanups.count];
        cleanup.release(cleanup.object);
    }
    return rk_status_of(ctx);
}

void *rk_own(rk_context *ctx, void *object, void (*release)(void *object)) {
    if (!object || RK_APPEND(ctx, &ctx->cleanups, (rk_cleanup){release, object}))
        return object;
    release(object);
    return NULL;
}

void *rk_allocate(rk_context *ctx, int64_t count, size_t size, void (*release)(void *object)) {
    if (rk_failed(ctx))
        return NULL;
    size_t bytes = 0;
    void *memory =
        __builtin_mul_overflow(count, size, &bytes) ? NULL : rk_heap_take(ctx->heap, bytes);
    if (!rk_own(ctx, rk_allocated(ctx, memory), rk_heap_give))
        return NULL;
    memset(memory, 0, bytes);
    return release ? rk_own(ctx, memory, release) : memory;
}

void *rk_duplicate(rk_context *ctx, const void *bytes, size_t size) {
    void *copy = rk_allocate(ctx, 1, size, NULL);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

bool rk_make_room_on_heap(rk_context *ctx, void *address_of_items, int count, int *capacity,
                          size_t item_size) {
    if (count < *capacity)
        return true;
    void *grown = count < INT_MAX / 2 ? rk_heap_take(ctx->heap, (2 * count + 1) * item_size) : NULL;
    if (!rk_allocated(ctx, grown))
        return false;
    void *items;
    memcpy(&items, address_of_items, sizeof items);
    if (count > 0)
        memcpy(grown, items, count * item_size);
    rk_heap_give(items);
    memcpy(address_of_items, &grown, sizeof grown);
    *capacity = 2 * count + 1;
    return true;
}

void rk_emit(rk_context *ctx, rk_event event) {
    if (!ctx->recorder.record)
        return;
    event.rank = ctx->rank;
    event.step = ctx->step;
    ctx->recorder.record(ctx->recorder.self, &event);
}

void rk_emit_text(rk_context *ctx, rk_event_kind kind, const char *text) {
    rk_emit(ctx, (rk_event){.kind = kind, .body = text, .body_size = strlen(text) + 1});
}
