// Joining databases.
//
// docs/matrices.md says which shards become one run. A shard is known by its uid, so one that is
// merged again adds only the cells that are new.
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "reports/store/store.h"

// All the sources' runs, or none. Appends to `run_ids` each run that holds any of them, once and in
// order. After a failure `target->problem` says why, whichever file was at fault.
bool rk_store_merge(rk_store *target, rk_store *sources, int count, json_t *run_ids,
                    int64_t *added_samples);
