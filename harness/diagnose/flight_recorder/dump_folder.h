// Which files of a folder are dumps, and whose. The rank is only in the name.
#pragma once

#include "harness/diagnose/snapshot.h"

// Reads each rank's dump in a folder. An error names the file and the place in it. Close the
// snapshot whether or not this succeeds.
rk_status rk_read_dumps(const char *folder, rk_snapshot *snapshot, rk_error *error);
