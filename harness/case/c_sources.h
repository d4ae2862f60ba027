// What a C file in a folder of cases is, and which files are compiled with it. This reads the text
// alone, so that a folder whose C files have nothing to do with Rankle needs no compiler.
#pragma once

#include "runtime/base/array.h"
#include "runtime/base/path.h"

typedef struct {
    // Whether the file includes case.h or uses RK_CASE, perhaps through a header. False for shared
    // code: NAME.c beside NAME.h, without an RK_CASE.
    bool is_case;
    rk_path folder; // absolute
    // For a folder ROOT/cases/FAMILY, whose files may include "cases/FAMILY/NAME.h". Else empty.
    rk_path root;
    // Absolute paths: the file, the user's headers that it includes, and the shared code of those.
    RK_ARRAY(rk_path) files;
} rk_case_sources;

// `name` is the file's within the folder. Free `files.items` whether or not this succeeds.
rk_status rk_find_case_sources(rk_case_sources *sources, const char *folder, const char *name,
                               rk_error *error);

bool rk_is_c_file(const char *path);

// "PATH:LINE" of the first line that has the identifier; the case's path alone if none has.
rk_path rk_locate_identifier(const rk_case_sources *sources, const char *identifier);
