// Starting and ending a command's processes. No shell is involved.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/array.h"
#include "runtime/base/text.h"

// "NAME=VALUE" for each variable that is set on top of our own. Zeroed, it is empty.
typedef struct {
    RK_ARRAY(char *) settings;
    bool lacks_memory;
} rk_variables;

void rk_set_variable(rk_variables *variables, const char *format, ...) RK_PRINTF(2, 3);
void rk_variables_close(rk_variables *variables);

// What every Python of a job gets, from its start: the probe on its path, no buffering, and one
// thread unless the user asks for more.
void rk_set_python_variables(rk_variables *variables, const char *probe_folder);

typedef struct {
    const char *const *words; // up to a NULL
    const char *folder;       // NULL for ours
    const rk_variables *variables;
    const char *log; // gets both its streams, from empty
    int input;       // a descriptor for its standard input; 0 for none
} rk_process_request;

// It leads a process group of its own, and dies with us. RK_INVALID if the command cannot be run.
rk_status rk_start_process(const rk_process_request *request, pid_t *process, rk_error *error);

// Empties or makes the log, for a process that is started by other means.
rk_status rk_clear_log(const char *log, rk_error *error);

// Whether it has exited, and how. It stays unreaped, so that its id still names its group.
bool rk_has_exited(pid_t process, int *wait_status);

// Kills and reaps it, with all of its group. Does nothing for 0.
void rk_end_process(pid_t process);

// Whether the name is a program's path, or is found on the PATH.
bool rk_is_runnable(const char *name);

typedef struct {
    char text[1024];
} rk_log_line;

// The last line of a log that is not blank, or nothing.
rk_log_line rk_last_line_of(const char *log);

// A port of the loopback interface that nothing uses at the moment.
rk_status rk_find_free_port(int *port, rk_error *error);
