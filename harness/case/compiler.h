// Compiling a case with the system's compiler, through a cache.
#pragma once

#include "harness/case/c_sources.h"
#include "harness/case/shared_library.h"

// The compiler is CC or else cc, the headers are in include/ beside the program, and the cache is
// rankle/cases under XDG_CACHE_HOME or else ~/.cache. The compiler's messages go to standard error.
// Fails with RK_INVALID if the sources do not compile, and with RK_SYSTEM if one of those three is
// missing. Free `library->bytes` whether or not this succeeds.
rk_status rk_compile_case(const rk_case_sources *sources, rk_case_library *library,
                          rk_error *error);
