// Where Rankle keeps what it can make again.
#pragma once

#include "runtime/base/path.h"

// "rankle/NAME" under XDG_CACHE_HOME, or else under ~/.cache. It is not made. False if there is no
// HOME either.
bool rk_find_cache_folder(const char *name, rk_path *folder);
