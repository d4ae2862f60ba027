// Finding out whether a platform works, by using it.
#pragma once

#include "harness/launch/platform.h"

enum { RK_SELF_TEST_RANKS = 2 };

// Two ranks multiply matrices and add up the results. Fails, with the cause, unless both get the
// right answer.
rk_status rk_self_test_platform(rk_platform platform, rk_error *error);

extern const rk_rank_program rk_self_test_program;
