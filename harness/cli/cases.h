// The cases that a command line can name.
#pragma once

#include "harness/cli/options.h"

// The linked cases, the family that lies beside the program, and the folders of --cases. Close the
// catalogue whether or not this succeeds.
rk_status rk_open_catalogue(rk_catalogue *catalogue, const rk_options *options, rk_error *error);
