// What a run is stored with: the build, the machine and the libraries.
#pragma once

#include "harness/launch/platform.h"
#include "reports/store.h"

enum { RK_ENVIRONMENT_FACTS = 16 };

typedef struct {
    const char *commit; // that this program was built from, or "unknown"
    rk_label host;
    rk_fact facts[RK_ENVIRONMENT_FACTS]; // which point at the values
    rk_label values[RK_ENVIRONMENT_FACTS];
    int fact_count;
} rk_environment;

void rk_describe_environment(rk_environment *environment, const rk_platform *platform);

const char *rk_build_commit(void);
