// The cases: those that were linked in, and those read from folders.
#pragma once

#include "harness/case/c_case_file.h"
#include "harness/case/command_file.h"

typedef RK_ARRAY(const rk_case *) rk_case_list;

// Zeroed, it has the linked cases alone.
typedef struct {
    RK_ARRAY(rk_command_file *) files;
    RK_ARRAY(rk_compiled_file *) compiled_files;
    rk_case_list compiled; // the cases of those
} rk_catalogue;

// Adds the cases of the folder's YAML and C files. A folder without one is an error, and so is a
// name that another case has.
rk_status rk_catalogue_add_folder(rk_catalogue *catalogue, const char *folder,
                                  rk_provenance provenance, rk_error *error);
void rk_catalogue_close(rk_catalogue *catalogue);

// By its exact name; NULL if there is none.
const rk_case *rk_catalogue_find(const rk_catalogue *catalogue, const char *name);

// Fails, with the file and line, if the case's `model` is not a case on the runtime.
rk_status rk_require_model(const rk_catalogue *catalogue, const rk_case *subject, rk_error *error);

// Whether the second is a command whose bug the first one models.
bool rk_is_model_of(const rk_case *model, const rk_case *subject);

// The cases whose name or family matches any of the globs, by family and name. Without a glob,
// those of the user's folders, or if there are none the linked ones. A pattern that matches nothing
// is an error that suggests the nearest name; so is a case that is incomplete. Free `items` whether
// or not this succeeds.
rk_status rk_select_cases(const rk_catalogue *catalogue, const char *const *patterns, int count,
                          rk_case_list *cases, rk_error *error);

bool rk_case_matches(const rk_case *subject, const char *pattern);

// A linked case by its exact name; NULL if there is none.
const rk_case *rk_find_case(const char *name);

// The file that defines a case. A linked one's is from the root of the repository.
const char *rk_case_file(const rk_case *subject);

// A case's line for rk_write_replay; NULL for a linked one.
const char *rk_case_replay(const rk_case *subject);

const char *rk_origin_name(rk_origin origin);

// A conformance case has none, and neither has a command that is a plain regression test.
bool rk_has_faulty_variant(const rk_case *subject);

// The case's own, or else the one that follows from its finding. 0 without a faulty variant.
rk_symptom rk_symptom_of(const rk_case *subject);

// "hang"; NULL for 0.
const char *rk_symptom_name(rk_symptom symptom);

// Whether it has every field that it needs, and a symptom that its finding allows.
rk_status rk_validate_case(const rk_case *subject, rk_error *error);
