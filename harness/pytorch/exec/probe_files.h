// The Python probe, which the program carries.
#pragma once

#include "harness/base/process.h"

// Lays it out in a folder, which is made.
rk_status rk_unpack_probe(const char *folder, rk_error *error);

// What every Python of a job gets from its start: the probe on its path, and no buffering.
void rk_put_probe_on_path(rk_variables *variables, const char *folder);

// A job's own NAME=VALUE settings, up to a NULL; or NULL. They go last, and so hold, but the probe
// in `folder` stays on the path.
void rk_set_own_variables(rk_variables *variables, const char *const *settings, const char *folder);

// One thread per rank unless the user asks for more, as under torchrun. torch reads it on import.
void rk_limit_threads(rk_variables *variables);
