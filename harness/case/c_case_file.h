// A C file in a folder of cases, compiled and loaded; docs/writing-a-case.md describes it.
#pragma once

#include "harness/case/shared_library.h"

typedef struct rk_compiled_file {
    RK_ARRAY(rk_case) cases; // copies of the library's, whose `compiled` is this file
    rk_case_library library;
    char *path;   // from the folder as the user named it
    char *replay; // "--cases DIR", as a shell takes it
} rk_compiled_file;

// `name` is the file's within the folder. A file that is not meant as a case has no `cases`; one
// that is and has none is an error. Close the file whether or not this succeeds. Closing NULL does
// nothing.
rk_status rk_compiled_file_open(rk_compiled_file **opened, const char *folder, const char *name,
                                rk_error *error);
void rk_compiled_file_close(rk_compiled_file *file);
