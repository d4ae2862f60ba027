// The Python probe, which the program carries, laid out in a private folder.
#pragma once

#include "harness/launch/plugins.h"

// Cut off if it is too long, and then it fails where it is used.
rk_path rk_path_of(const char *format, ...) RK_PRINTF(1, 2);

// Remove the folder whether or not this succeeds.
rk_status rk_unpack_probe(rk_path *folder, rk_error *error);
void rk_remove_probe(const rk_path *folder);
