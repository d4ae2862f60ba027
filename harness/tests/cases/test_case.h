// What the test cases have in common: a model of one layer, and a descriptor without a story.
#pragma once

#include "harness/case/case.h"

void rk_test_set_up_one_layer(rk_context *ctx, rk_scenario *scenario);

// The arguments after the name are the descriptor's other fields.
#define RK_TEST_CASE(case_name, ...)                                                               \
    RK_CASE({.name = case_name,                                                                    \
             .summary = "For tests",                                                               \
             .source = "https://example.org",                                                      \
             .origin = RK_GUARD,                                                                   \
             .mechanism = "None.",                                                                 \
             .fix = "None.",                                                                       \
             __VA_ARGS__})
