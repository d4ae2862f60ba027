// What the user gave to `rankle diagnose`, read into one snapshot.
#pragma once

#include "harness/diagnose/snapshot.h"

// Each path is a dump, a log, a folder of either, or "-" for standard input. Close the snapshot
// whether or not this succeeds.
rk_status rk_read_inputs(const char *const *paths, int count, rk_snapshot *snapshot,
                         rk_error *error);
