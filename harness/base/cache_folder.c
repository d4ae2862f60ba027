#include "harness/base/cache_folder.h"

#include <stdlib.h>

// The XDG specification says to ignore a relative path.
bool rk_find_cache_folder(const char *name, rk_path *folder) {
    const char *chosen = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (chosen && chosen[0] == '/')
        *folder = rk_path_of("%s/rankle/%s", chosen, name);
    else if (home && home[0] == '/')
        *folder = rk_path_of("%s/.cache/rankle/%s", home, name);
    else
        return false;
    return true;
}
