// What a run is stored with: the build, the machine and the libraries.
#pragma once

#include "reports/store.h"
#include "runtime/base/text.h"

enum { RK_ENVIRONMENT_FACTS = 9 };

typedef struct {
    const char *commit; // that this program was built from, or "unknown"
    rk_label host;
    rk_fact facts[RK_ENVIRONMENT_FACTS]; // some point at the labels below
    int fact_count;
    rk_label system, processor, cores;
} rk_environment;

// `mpi` is its version, borrowed; NULL if the run does not use it.
void rk_describe_environment(rk_environment *environment, const char *mpi);

const char *rk_build_commit(void);
