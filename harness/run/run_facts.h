// What a run is stored with: the build, the machine and the libraries.
#pragma once

#include "harness/launch/platform.h"
#include "reports/run.h"

enum { RK_ENVIRONMENT_FACTS = 20 };

typedef struct {
    const char *commit; // that this program was built from, or "unknown"
    rk_label host;
    rk_fact facts[RK_ENVIRONMENT_FACTS]; // which point at the values
    rk_label values[RK_ENVIRONMENT_FACTS];
    int fact_count;
} rk_environment;

// `jobs` is the number of cells at once that was asked for, or 0.
void rk_describe_environment(rk_environment *environment, const rk_platform *platforms, int count,
                             int jobs);
