// What travels ahead of a tensor whose receiver does not know its shape.
#pragma once

#include "runtime/tensor/traced.h"

// Sent as i64.
typedef struct {
    int64_t present, differentiable, dtype, axes;
    int64_t extent[RK_MAX_AXES];
} rk_header;

// Takes NULL, which stands for an absent gradient. `differentiable` is left to the caller.
rk_header rk_header_of(const rk_tensor *x);

// A header as a tensor to send, and a tensor to receive one into.
rk_tensor *rk_header_message(rk_context *ctx, rk_header header);
rk_tensor *rk_header_room(rk_context *ctx);

// Fails, naming the pipeline rank `sender`, if the message is no header.
rk_header rk_header_read(rk_context *ctx, const rk_tensor *message, int sender);

// A tensor to receive into; NULL if the header announces none.
rk_tensor *rk_room_for(rk_context *ctx, rk_header header);
