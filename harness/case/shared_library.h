// A shared library of cases. It is loaded from memory, so a rank on another host needs neither its
// file nor a compiler.
#pragma once

#include "harness/case/case.h"

typedef struct {
    rk_label name; // its soname, which differs between libraries
    char *bytes;
    size_t size;
} rk_case_library;

// The entries of RK_CASE's section.
typedef struct {
    const rk_linked_case *const *start, *const *stop;
} rk_case_section;

// C code to compile into each library, which exports its section.
extern const char rk_case_library_entry[];

// A library stays loaded for good, since tensors and errors point into it after its case has
// returned. Loading it again only finds it. The error is the loader's.
rk_status rk_load_case_library(const rk_case_library *library, rk_case_section *section,
                               rk_error *error);

// Loads the library and finds one case. NULL after a failure.
const rk_case *rk_case_in_library(const rk_case_library *library, const char *name,
                                  rk_error *error);
