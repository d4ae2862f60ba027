// What the tests of the parallel algorithms share.
#pragma once

#include "runtime/nn/module.h"
#include "runtime/tests/testing.h"

// The rounding of two float32 computations that add in different orders.
#define ROUNDING 1e-5

// f32 in [-1, 1), on the rank's first device. A seed gives the same values on every rank.
rk_tensor *rk_test_seeded_input(rk_context *ctx, uint64_t seed, rk_shape shape);

// The module, materialized. Two of one description begin equal.
rk_module *rk_test_materialized(rk_context *ctx, rk_module *module);

// Backward from the sum of y's squares, times `weight`.
rk_status rk_test_backward_squares(rk_context *ctx, rk_tensor *y, double weight);

// Whatever this rank holds of `actual` has the values and gradients of its twin in `expected`,
// absent gradients included.
#define expect_same_model(ctx, actual, expected, tolerance)                                        \
    rk_test_same_model(ctx, actual, expected, tolerance, RK_HERE)
bool rk_test_same_model(rk_context *ctx, rk_module *actual, rk_module *expected, double tolerance,
                        rk_location where);

typedef struct {
    RK_ARRAY(rk_ledger_entry) ledger;
    int forwards; // of outermost modules
    int recoveries;

    rk_context *ctx;
    rk_recorder next;
} rk_test_tap;

// Notes what this rank does, until the current scope closes. NULL after a failure.
rk_test_tap *rk_test_tap_rank(rk_context *ctx);

// How many operations of this kind and dtype the rank has posted.
int rk_test_count_posted(const rk_test_tap *tap, rk_comm_op op, rk_dtype dtype);
