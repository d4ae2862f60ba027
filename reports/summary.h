// The case-by-topology table that closes a run.
#pragma once

#include "reports/result.h"
#include "reports/terminal.h"

typedef struct {
    int64_t passed, failed, skipped, errors;
} rk_tally;

void rk_tally_add(rk_tally *tally, const rk_result *result);
int64_t rk_tally_total(const rk_tally *tally);

// One case on one topology, over all seeds. Start it with the two names, which are borrowed.
typedef struct {
    const char *case_name, *topology;
    rk_tally faulty, fixed;
    const char *expected; // of the faulty variant; borrowed

    // The worst cell, if any did not pass. Among equals, the lowest seed and then the faulty one.
    int trouble;
    const char *variant; // borrowed
    int64_t seed;
    char detail[1024];
} rk_summary_row;

void rk_summary_add(rk_summary_row *row, const rk_result *result);

// What a replay takes over from the command line that ran the cell.
typedef struct {
    const char *program;
    double timeout;                                 // 0 if none was given
    const char *backend, *device, *gpus, *hostfile; // NULL if they were not given
    const char *const *mpirun_arguments;
    int mpirun_argument_count;
} rk_invocation;

// The `repro` command for a cell, indented on a line of its own.
void rk_print_replay(FILE *stream, rk_invocation invocation, const char *case_name,
                     const char *topology, int64_t seed);

// Rows of one case are adjacent. After the table comes each row that did not pass, with its
// reason, and for a failure the command that replays it.
void rk_print_summary(const rk_terminal *terminal, const rk_summary_row *rows, int count,
                      rk_invocation invocation);

// "86 cells: 84 pass, 2 skip", without a newline.
void rk_print_tally(const rk_terminal *terminal, const rk_tally *tally);
