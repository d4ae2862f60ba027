// Showing tensors and memory use to whoever records the job. Without a recorder these are free.
#pragma once

#include "runtime/tensor/tensor.h"

enum { RK_WHOLE_TENSOR = -1 };

typedef struct {
    char name[128];
    bool absent; // a gradient that does not exist; the fields below mean nothing
    rk_dtype dtype;
    rk_shape shape;
    int64_t first_row; // where these rows stand in the whole, or RK_WHOLE_TENSOR
} rk_tensor_event;

typedef struct {
    int64_t live_bytes; // on all of the rank's devices
    int activations;    // live tensors that carry autograd history
    int64_t activation_bytes;
    rk_label oldest_activation;
} rk_memory_event;

// Publishes a copy of x, or its absence if x is NULL. Whatever is observed under one name in one
// step, by any rank, is meant to be the same tensor.
rk_status rk_observe(rk_context *ctx, const char *name, const rk_tensor *x);

// The same, for a rank that has only the rows from `first_row` on.
rk_status rk_observe_rows(rk_context *ctx, const char *name, const rk_tensor *rows,
                          int64_t first_row);

// Publishes what memory is still in use, and begins the next step. Close the step's scope first.
rk_status rk_end_step(rk_context *ctx);

rk_memory_event rk_memory_in_use(const rk_context *ctx);
