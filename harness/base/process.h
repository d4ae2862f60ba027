// Starting another program. No shell is involved.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/array.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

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
    const char *output; // a file that gets both its streams, from empty
    int input;          // a descriptor for its standard input; 0 for none

    // Optional. It runs in the new process just before the exec, which its failure prevents. The
    // data holds no pointer, since a reaper gets a copy.
    rk_status (*prepare)(const void *data, rk_error *error);
    const void *data;
    size_t data_size;

    // Above 0 for a launcher, which has processes of its own to end, perhaps on other hosts. Its
    // standard output goes to our standard error. A reaper ends with it, and before killing it
    // gives it these seconds and then SIGTERM.
    double seconds_to_end;
} rk_process_request;

// It leads a process group of its own, and dies with us. RK_INVALID if the command cannot be run.
rk_status rk_start_process(const rk_process_request *request, pid_t *process, rk_error *error);

// Empties or makes the file, for a process that is started by other means.
rk_status rk_clear_output(const char *output, rk_error *error);

// Whether the name is a program's path, or is found on the PATH.
bool rk_is_runnable(const char *name);
