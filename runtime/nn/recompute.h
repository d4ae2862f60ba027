// Activation recomputation. A block keeps its input and its graph, but nothing that its operations
// would save. When backward first needs one of those tensors, the block runs again to make them
// all.
//
// Backward still walks the first run's graph. So gradients have the same bits as without
// recomputation, and a parameter's hooks fire once. The second run is on a copy of the block as it
// was on entry: what it writes to buffers is thrown away, and a replica need not outlive its
// forward.
#pragma once

#include "runtime/nn/module.h"

// In the order in which they run.
typedef struct rk_recompute_steps {
    // Whether a gradient must flow into the block. If not, it runs without a graph.
    bool (*needs_backward)(const rk_module *block, const rk_tensor *x);
    // Calls the block's `forward`, and provides for its backward.
    rk_forward run;
    // Before the second run, for each generator in the block: takes it back to its state on entry,
    // until the scope closes.
    rk_status (*rewind)(rk_context *ctx, rk_rng *generator, rk_rng on_entry);
} rk_recompute_steps;

extern const rk_recompute_steps rk_default_recompute_steps;

// Marks a module as a block to recompute, and returns it. No name changes. Where blocks nest, the
// outermost counts. A pipeline calls a sequence's layers and not the sequence, so mark those.
rk_module *rk_recomputed(rk_module *block);

// Puts the tree's marks into effect, before it is replicated. Borrows the steps.
rk_status rk_recompute_attach(rk_context *ctx, rk_module *root, const rk_recompute_steps *steps);

// What rk_run_forward runs in place of such a block's `forward`.
rk_tensor *rk_recomputed_forward(rk_context *ctx, rk_module *block, rk_tensor *x);

// For writing steps: the block's `forward`, with or without building a graph.
rk_tensor *rk_forward_recording(rk_context *ctx, rk_module *block, rk_tensor *x, bool records);
