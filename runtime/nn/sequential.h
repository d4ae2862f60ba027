// Layers run in order, with a stack of skip connections that is local to each call.
#pragma once

#include "runtime/nn/module.h"

// The children are named "0", "1" and so on. C leaves the order of the arguments open, which is
// harmless: describing a layer draws no random numbers.
#define RK_SEQUENTIAL(ctx, ...)                                                                    \
    rk_sequential(ctx, (rk_module *const[]){__VA_ARGS__},                                          \
                  sizeof((rk_module *const[]){__VA_ARGS__}) / sizeof(rk_module *))
rk_module *rk_sequential(rk_context *ctx, rk_module *const *layers, int count);

bool rk_is_sequential(const rk_module *module);

typedef enum {
    RK_NO_SKIP,
    RK_PUSH_SKIP,
    RK_ADD_SKIP,    // pops, and adds
    RK_CONCAT_SKIP, // pops, and joins on axis 1 with the skip first
} rk_skip_role;

// A layer that means something only to the sequence that holds it.
rk_module *rk_skip_layer(rk_context *ctx, rk_skip_role role);
rk_skip_role rk_skip_role_of(const rk_module *layer);

rk_tensor *rk_join_skip(rk_context *ctx, rk_skip_role role, rk_tensor *skip, rk_tensor *x);
