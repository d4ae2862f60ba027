// Scenarios on any platform. Where ranks are processes, the test program is its own ranks.
#pragma once

#include "harness/launch/platform.h"
#include "runtime/comm/tests/conformance.h"

// For `main` to begin with.
bool rk_test_is_a_rank(int count, char **arguments);
int rk_test_serve_as_rank(char **arguments, const rk_rank_program *program);

// The whole of a rank program for a table of scenarios.
void rk_test_play_scenario(rk_context *ctx, const rk_test_scenario *table,
                           const rk_portable_job *job);

// The first rank's own failure, or else RK_ABORTED if any was left waiting. The test fails if the
// job is cut short or leaks.
rk_exit_event rk_test_run_scenario(rk_platform *platform, const rk_rank_program *program,
                                   const rk_test_scenario *table, int index);

extern const rk_rank_program rk_test_conformance_program;

// The whole conformance suite, twice over on the same processes. It closes the platform.
void rk_test_platform_conforms(rk_platform *platform);
