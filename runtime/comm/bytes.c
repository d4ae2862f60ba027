#include "runtime/comm/bytes.h"

#include <string.h>

rk_status rk_broadcast_bytes_at(rk_context *ctx, rk_group *group, void *bytes, size_t size,
                                int root, rk_location where) {
    if (rk_failed(ctx) || group->size == 1 || size == 0)
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    int64_t count = (int64_t)((size + sizeof(int32_t) - 1) / sizeof(int32_t));
    int32_t *words = RK_NEW(ctx, int32_t, count);
    if (!words)
        return rk_scope_close(ctx, scope);
    memcpy(words, bytes, size);
    rk_request request = rk_broadcast_request(
        group, rk_tensor_from(ctx, ctx->device, RK_I32, RK_SHAPE(count), words), root);
    request.where = where;
    rk_communicate(ctx, request);
    if (rk_read(ctx, request.tensor, words) == RK_OK)
        memcpy(bytes, words, size);
    return rk_scope_close(ctx, scope);
}
