// The cases that a command line can name.
#pragma once

#include "harness/cli/options.h"

// The linked cases, the family that lies beside the program, and the folders of --cases. Close the
// catalogue whether or not this succeeds.
rk_status rk_open_catalogue(rk_catalogue *catalogue, const rk_options *options, rk_error *error);

// The file that defines a case: the copy that was installed with the program, or else as
// rk_case_file names it.
rk_path rk_locate_case(const rk_case *subject);

// For a command that takes one case, whose exact name comes before a family's. NULL after a
// failure.
const rk_case *rk_chosen_case(const rk_options *options, const rk_catalogue *catalogue,
                              rk_error *error);

// That of --topology, or else the first of the case's own on which it says that its bug shows.
const char *rk_chosen_topology(const rk_options *options, const rk_case *subject);
