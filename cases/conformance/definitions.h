// A case that trains nothing. Its one rank observes what the runtime computes, and its reference
// what the definitions say, in plain arithmetic.
#pragma once

#include "harness/case/case.h"

// The rest are the case's fields, of which it needs a name and a summary.
#define RK_DEFINITIONS_CASE(compute, define, ...)                                                  \
    static void setup(rk_context *ctx, rk_scenario *scenario) {                                    \
        scenario->run = compute;                                                                   \
        scenario->reference = define;                                                              \
    }                                                                                              \
    static rk_prediction predict(const rk_topology *topology) {                                    \
        return rk_world_size(topology) > 1 || topology->dtype != RK_F32 ||                         \
                       topology->fault != RK_NO_FAULT                                              \
                   ? rk_skip("the definitions take one unbroken rank, in float32")                 \
                   : rk_shows_if(false);                                                           \
    }                                                                                              \
    RK_CASE({.family = "conformance",                                                              \
             .source = "",                                                                         \
             .predict = predict,                                                                   \
             .topologies = {"dp=1"},                                                               \
             .batch = 1,                                                                           \
             .setup = setup,                                                                       \
             __VA_ARGS__})
