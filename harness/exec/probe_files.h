// The Python probe, which the program carries, laid out in a private folder.
#pragma once

#include "runtime/base/path.h"

// Remove the folder whether or not this succeeds. Its path is empty if it was never made.
rk_status rk_unpack_probe(rk_path *folder, rk_error *error);
