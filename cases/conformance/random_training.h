// Correct training of a random model, with many features at once. It has no faulty variant: on any
// topology it must match the reference. cases/tests/conformance_test.c holds the cases of this
// kind to covering every pair of features between them.
#pragma once

#include "cases/conformance/traits.h"
#include "harness/case/case.h"

void rk_set_up_random_training(rk_context *ctx, rk_scenario *scenario, rk_traits traits);
rk_prediction rk_predict_random_training(const rk_topology *topology, rk_traits traits);

// The rest are the case's fields, of which it needs a name, a summary and topologies. No number of
// ranks or microbatches divides the batch.
#define RK_RANDOM_TRAINING(traits, ...)                                                            \
    static void setup(rk_context *ctx, rk_scenario *scenario) {                                    \
        rk_set_up_random_training(ctx, scenario, traits);                                          \
    }                                                                                              \
    static rk_prediction predict(const rk_topology *topology) {                                    \
        return rk_predict_random_training(topology, traits);                                       \
    }                                                                                              \
    RK_CASE({.family = "conformance",                                                              \
             .source = "",                                                                         \
             .predict = predict,                                                                   \
             .covers = ~0U,                                                                        \
             .batch = 7,                                                                           \
             .setup = setup,                                                                       \
             __VA_ARGS__})
