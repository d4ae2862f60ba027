// The C files that a case can call into: a user's own, the built-in cases, and the runtime.
#pragma once

#include <time.h>

#include "harness/case/case.h"
#include "harness/lesson/c_file.h"

// Zeroed, it is empty.
typedef struct {
    RK_ARRAY(rk_c_file *) files;
    time_t last_change; // of the shipped ones
} rk_source_tree;

// Both pass over a file that cannot be read, and fail only if memory runs out. The first adds the
// case's own files, unless they are among Rankle's, and comes first because a user's names hide
// ours. `folder` is the `include` beside the program.
rk_status rk_add_case_sources(rk_source_tree *tree, const char *folder, const rk_case *subject,
                              rk_error *error);
rk_status rk_add_shipped_sources(rk_source_tree *tree, const char *folder, rk_error *error);
void rk_source_tree_close(rk_source_tree *tree);

// By the name that it is shown under, such as "runtime/train/recipe.c"; NULL if there is none.
const rk_c_file *rk_find_c_file(const rk_source_tree *tree, const char *name);

// What a name means in this file. NULL if that is not known, or if the file defines it twice.
const rk_definition *rk_find_definition(const rk_source_tree *tree, const rk_c_file *file,
                                        const rk_token *name, rk_definition_kind kind);

// Whether it is the runtime's or the harness's, and not a case's.
bool rk_is_runtime_file(const rk_c_file *file);
