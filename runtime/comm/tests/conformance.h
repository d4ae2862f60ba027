// The rules of comm.h, as jobs that every backend must end in the same way. All sums are exact.
#pragma once

#include "runtime/comm/job.h"

typedef struct {
    const char *name;
    rk_job job;       // without a driver, seed or recorder
    rk_status ending; // a rank's own failure; or else RK_ABORTED if any is left waiting
} rk_test_scenario;

enum { RK_TEST_MOST_RANKS = 5 };

// The last one has no name.
extern const rk_test_scenario rk_test_conformance[];
