// The case-by-topology table that closes a run.
#pragma once

#include "reports/replay.h"
#include "reports/result.h"
#include "reports/terminal.h"

typedef struct {
    int64_t passed, failed, skipped, errors;
    int64_t unchecked; // of those that passed: no check applied to them
    int64_t warned;    // those with warnings, unless they show a documented bug
} rk_tally;

void rk_tally_add(rk_tally *tally, const rk_result *result);
int64_t rk_tally_total(const rk_tally *tally);

// One case on one topology, over all seeds. Start it with the two names, which are borrowed.
typedef struct {
    const char *case_name, *topology;
    const char *replay; // as rk_write_replay takes it; borrowed
    rk_tally faulty, fixed;
    const char *expected; // of the faulty variant; borrowed

    // The worst cell, if any did not pass. Among equals, the lowest seed and then the faulty one.
    int trouble;
    const char *variant; // borrowed
    int64_t seed;
    char detail[1024];
} rk_summary_row;

void rk_summary_add(rk_summary_row *row, const rk_result *result);

// It brings the rows of each case together, and leaves out those without a cell. After the table
// come the reasons for skips, and each row that went wrong with the command that replays it.
void rk_print_summary(const rk_terminal *terminal, const rk_summary_row *rows, int count,
                      rk_invocation invocation);

// "86 cells: 84 pass, 2 skip", without a newline.
void rk_print_tally(const rk_terminal *terminal, const rk_tally *tally, const char *noun);
