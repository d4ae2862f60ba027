// Which files are dumps, and whose. The rank is only in the name.
#pragma once

#include "harness/diagnose/snapshot.h"

// "rank_0.pkl", "trace3.json" or "nccl_trace_rank_0".
bool rk_is_named_as_dump(const char *path);

// Whether a file that begins with these bytes is a dump beyond doubt.
bool rk_begins_as_dump(const char *bytes, size_t size);

// Reads each rank's dump among files that are named as dumps. An error names the file and the
// place in it. Close the snapshot whether or not this succeeds.
rk_status rk_read_dumps(char *const *paths, int count, rk_snapshot *snapshot, rk_error *error);
