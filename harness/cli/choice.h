// The cells that `run` is asked for: by its options, by a matrix file, or as a run's failures.
#pragma once

#include "harness/cli/options.h"
#include "harness/plan/matrix_file.h"
#include "reports/run.h"

typedef struct {
    rk_matrix matrix; // sealed, and never empty

    // What the matrix borrows from.
    rk_catalogue catalogue;
    rk_matrix_file file;
    rk_run last_run;
} rk_cell_choice;

// Close it whether or not this succeeds.
rk_status rk_choose_cells(rk_cell_choice *choice, const rk_options *options, rk_error *error);
void rk_cell_choice_close(rk_cell_choice *choice);

// A list of one word, or of none if it is NULL. It points at the variable.
#define RK_WORDS_OF(word) ((rk_words){(const char **)&(word), (word) != NULL, 0})
