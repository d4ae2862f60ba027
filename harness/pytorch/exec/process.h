// Starting one of a command's processes. No shell is involved.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "harness/pytorch/confinement/confinement.h"
#include "runtime/base/array.h"

// Changes to our own environment: "NAME=VALUE" sets a variable, and "NAME" removes it. Zeroed,
// there are none.
typedef struct {
    RK_ARRAY(char *) settings;
    bool lacks_memory;
} rk_variables;

void rk_set_variable(rk_variables *variables, const char *format, ...) RK_PRINTF(2, 3);
void rk_variables_close(rk_variables *variables);

typedef struct {
    const char *const *words; // up to a NULL
    const char *folder;       // NULL for ours
    const rk_variables *variables;
    const char *output;                      // a file that gets both its streams, from empty
    int input;                               // a descriptor for its standard input; 0 for none
    const rk_confinement_entry *confinement; // or NULL
} rk_process_request;

// It leads a process group of its own, and dies with us. RK_INVALID if the command cannot be run.
rk_status rk_start_process(const rk_process_request *request, pid_t *process, rk_error *error);

// Empties or makes the file, for a process that is started by other means.
rk_status rk_clear_output(const char *output, rk_error *error);

// Whether the name is a program's path, or is found on the PATH.
bool rk_is_runnable(const char *name);
