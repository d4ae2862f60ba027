// Gradient accumulation: cutting a batch, and weighing its pieces so that the cut changes nothing.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/nn/loss.h"
#include "runtime/parallel/topology.h"

typedef struct {
    rk_tensor *x, *y;     // inputs and targets, with a row a sample
    int64_t first_sample; // the global number of row 0, counted over all steps
} rk_batch;

// Piece `index` of `pieces`, sharing the batch's memory. It may be empty.
rk_batch rk_batch_piece(rk_context *ctx, rk_batch batch, int pieces, int index);

// A window is the microbatches of one step. This is how many a global batch of `rows` fills, if
// they keep their usual size: `accum` for a full batch, and perhaps fewer for an epoch's last.
int rk_window_length(const rk_topology *topology, int64_t rows);

typedef struct {
    // The scalar that multiplies each microbatch's summed loss. `targets` are the rank's for the
    // whole step, and `group` is the ranks whose gradients will be averaged.
    rk_tensor *(*loss_weight)(rk_context *ctx, rk_group *group, rk_loss loss,
                              const rk_tensor *targets);
    // Whether the gradients are final in this microbatch's backward, and may be reduced.
    bool (*is_final)(int microbatch, int microbatches);
} rk_accumulation_steps;

extern const rk_accumulation_steps rk_default_accumulation_steps;
