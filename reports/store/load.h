// Reading runs back.
#pragma once

#include <jansson.h>

#include "reports/run.h"
#include "reports/store/store.h"

// The id of the latest run before this one, or with 0 of all. It is 0 if there is none.
bool rk_store_run_before(rk_store *store, int64_t id, int64_t *found);

// The same among complete runs that are no reruns and in which a cell passed, preferring those of
// this run's matrix.
bool rk_store_find_baseline(rk_store *store, int64_t id, int64_t *found);

// Close the run whether or not this succeeds.
bool rk_store_load_run(rk_store *store, int64_t id, rk_run *run);

// The caller owns it. It is NULL if there is none, or it is not JSON.
bool rk_store_load_timeline(rk_store *store, int64_t timeline_id, json_t **timeline, size_t *bytes);
