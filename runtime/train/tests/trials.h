// Training on a topology, held against a plain loop on one rank and one device.
#pragma once

#include "runtime/parallel/tests/probes.h"
#include "runtime/train/trainer.h"

typedef struct {
    rk_topology topology; // dp, pp, tp, dev and accum left at 0 mean 1
    int steps;            // likewise

    // Fills in the model, and anything else that differs from the default recipe.
    void (*describe)(rk_context *ctx, rk_recipe *recipe, const void *user);
    // A step's global batch, on the host.
    rk_batch (*data)(rk_context *ctx, int64_t rows, rk_rng *rng);
    // The plain loop's forward, for a graph of blocks. Without it the loop calls the model.
    rk_tensor *(*plain_forward)(rk_context *ctx, rk_module *root, rk_tensor *x, const void *user);
    const void *user;

    uint64_t seed;    // of the weights, the data and the scheduler
    rk_driver driver; // optional, and not for the plain loop
    rk_recorder recorder;
} rk_test_trial;

// Succeeds if every rank ends with the plain loop's losses, parameters and gradients, and the
// first replica with its buffers too.
//
// The plain loop takes a batch whole, unless the model has buffers. Then it takes in turn each set
// of rows that shares statistics; give a model with local statistics `bn` groups of one.
rk_error rk_test_try(rk_test_trial trial);

// The same, and the test fails unless it succeeds.
void rk_test_matches(rk_test_trial trial);

// Inputs and targets, both f32 [rows, 3, 3].
rk_batch rk_test_square_rows(rk_context *ctx, int64_t rows, rk_rng *rng);

// Tokens below 5 and their targets, both i64 [rows, 4]. Row r has r % 5 targets that count.
rk_batch rk_test_masked_tokens(rk_context *ctx, int64_t rows, rk_rng *rng);

// The topology with 1 for each of dp, pp, tp, dev and accum that is 0.
rk_topology rk_test_topology(rk_topology topology);
