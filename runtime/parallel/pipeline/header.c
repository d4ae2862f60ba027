#include "runtime/parallel/pipeline/header.h"

#include <string.h>

#define HEADER_SHAPE RK_SHAPE(sizeof(rk_header) / sizeof(int64_t))

rk_header rk_header_of(const rk_tensor *x) {
    if (!x)
        return (rk_header){0};
    rk_header header = {.present = true, .dtype = x->dtype, .axes = x->shape.axes};
    memcpy(header.extent, x->shape.extent, header.axes * sizeof(int64_t));
    return header;
}

rk_tensor *rk_header_message(rk_context *ctx, rk_header header) {
    return rk_tensor_from(ctx, ctx->device, RK_I64, HEADER_SHAPE, &header);
}

rk_tensor *rk_header_room(rk_context *ctx) {
    return rk_empty(ctx, ctx->device, RK_I64, HEADER_SHAPE);
}

rk_header rk_header_read(rk_context *ctx, const rk_tensor *message, int sender) {
    rk_header header = {0};
    rk_read(ctx, message, &header);
    bool valid = header.dtype >= 0 && header.dtype < RK_DTYPES && header.axes >= 0 &&
                 header.axes <= RK_MAX_AXES;
    return rk_require(ctx, valid, RK_INVALID,
                      "pipeline rank %d sent something else where a header was due", sender)
               ? header
               : (rk_header){0};
}

rk_tensor *rk_room_for(rk_context *ctx, rk_header header) {
    rk_shape shape = {.axes = (int)header.axes};
    memcpy(shape.extent, header.extent, sizeof shape.extent);
    return header.present ? rk_empty(ctx, ctx->device, (rk_dtype)header.dtype, shape) : NULL;
}
