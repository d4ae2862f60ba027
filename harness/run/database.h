// Opening the database of runs, with its problems as errors.
#pragma once

#include <stdint.h>

#include "reports/store/store.h"
#include "runtime/base/error.h"

// Passes on why the store's last call failed.
rk_status rk_store_problem(const rk_store *store, rk_error *error);

// Opens it for reading, and finds its latest run. Having none is RK_SYSTEM, since no cell ran.
// Close the store whether or not this succeeds.
rk_status rk_open_runs(rk_store *store, const char *path, int64_t *latest, rk_error *error);
