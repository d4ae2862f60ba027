// A command case's YAML file; docs/command-cases.md describes it. Every error names the file, and
// the line if there is one.
#pragma once

#include "harness/base/yaml.h"
#include "harness/case/command_case.h"

// Whether a folder of cases is found without --cases.
typedef enum { RK_SHIPPED, RK_USERS_OWN } rk_provenance;

typedef struct {
    rk_case subject;
    rk_case_command command;
    rk_provenance provenance;
    rk_yaml_field model; // for the catalogue, which knows the other cases

    // What those point into.
    rk_yaml yaml;
    RK_ARRAY(void *) owned;
} rk_command_file;

// `name` is the file's within the folder, with its ending. Close the file whether or not this
// succeeds. Closing NULL does nothing.
rk_status rk_command_file_open(rk_command_file **opened, const char *folder, const char *name,
                               rk_provenance provenance, rk_error *error);
void rk_command_file_close(rk_command_file *file);

// For the readers of its keys. The first frees the memory with the file, and gives NULL, with the
// failure noted, if there is none. The second gives the items of one list and then of another, up
// to a NULL; either may be absent.
void *rk_command_file_keep(rk_command_file *file, void *memory);
const char *const *rk_command_file_words(rk_command_file *file, rk_yaml_field first,
                                         rk_yaml_field second);

// As --strict asks. Its replay line then has that option too.
rk_status rk_command_file_make_strict(rk_command_file *file, rk_error *error);

// As --installed asks, if it has a faulty variant and pins. The same goes for its replay line.
rk_status rk_command_file_take_installed(rk_command_file *file, rk_error *error);
