// What a run is stored with: the build, the machine and the libraries.
#pragma once

#include "reports/store.h"
#include "runtime/base/text.h"

enum { RK_ENVIRONMENT_FACTS = 8 };

typedef struct {
    const char *commit; // that this program was built from, or "unknown"
    rk_label host;
    rk_fact facts[RK_ENVIRONMENT_FACTS]; // some point at the labels below
    rk_label system, processor, cores;
} rk_environment;

void rk_describe_environment(rk_environment *environment);
