// The database that a command is pointed at.
#pragma once

#include "harness/cli/options.h"
#include "reports/store/store.h"

const char *rk_database_of(const rk_options *options);

// Passes on why the store's last call failed.
rk_status rk_store_problem(const rk_store *store, rk_error *error);

// Opens it for reading, and finds its latest run. Having none is RK_SYSTEM, since no cell ran.
// Close the store whether or not this succeeds.
rk_status rk_open_runs(rk_store *store, const rk_options *options, int64_t *latest,
                       rk_error *error);
