// One module over all of a rank's devices, as DataParallel does it: scatter the rows, replicate
// the module, apply the replicas, gather the outputs. Gradients flow back to the original.
#pragma once

#include "runtime/nn/module.h"

typedef struct rk_replicas rk_replicas;

// What a module is called with: a tensor, and an argument that is not one.
typedef struct {
    rk_tensor *x;
    int64_t first_sample; // the global number of x's row 0
} rk_arguments;

typedef struct {
    // Cuts a call into `parts`, which has zeroed room for one a device, and returns how many it
    // made. A replica runs for each.
    int (*scatter)(rk_context *ctx, rk_arguments whole, rk_arguments *parts);
    rk_module *(*replicate)(rk_context *ctx, rk_module *original, rk_device *device);
    void (*set_training)(rk_replicas *replicas, bool training);
} rk_replica_steps;

extern const rk_replica_steps rk_default_replica_steps;

struct rk_replicas {
    rk_module *module;
    // The lasting copies, one for each device after the first. They are not the module's children.
    rk_module **copies;
    int copy_count;
    rk_replica_steps steps;
};

// Replicas are made afresh for every call, unless `lasting`. Then the first device runs the module
// itself, and the others keep a copy whose tensors, and nothing else, each call refreshes.
// The module must be materialized.
rk_replicas *rk_replicas_new(rk_context *ctx, rk_module *module, bool lasting,
                             const rk_replica_steps *steps);

// With one device, or no rows, this calls the module itself. Only the first device's changes to
// buffers are kept.
rk_tensor *rk_replicas_call(rk_context *ctx, rk_replicas *replicas, rk_tensor *x);

void rk_replicas_set_training(rk_replicas *replicas, bool training);

// A shallow copy of a tree: its state is shared, and its tensors are moved to `device`. The copy
// of a parameter is a value derived from the original, so it is an attribute and not registered.
rk_module *rk_replicate(rk_context *ctx, rk_module *original, rk_device *device);
