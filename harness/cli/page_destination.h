// Where `rankle diagnose --out` may write. A hung job's dumps and logs cannot be made again.
#pragma once

#include "harness/cli/options.h"

// Fails if the page could not be written there, or might replace a dump or a log. Leaves no trace.
rk_status rk_check_page_destination(const char *path, const rk_words *inputs, rk_error *error);
