// The command that replays a cell.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// What a replay takes over from the command line that ran the cell.
typedef struct {
    const char *program;
    double timeout;                                 // 0 if none was given
    const char *backend, *device, *gpus, *hostfile; // NULL if they were not given
    bool shares_gpus;
    const char *const *mpirun_arguments;
    int mpirun_argument_count;
} rk_invocation;

// Without a newline. Options that say what the default is are left out. `line` is NULL for a
// built-in case. A command's starts with "rankle", and its first "{world}" is the world size. That
// of a case in C from a folder is the options to add: "--cases DIR".
void rk_write_replay(FILE *stream, rk_invocation invocation, const char *case_name,
                     const char *line, const char *topology, int64_t seed);
