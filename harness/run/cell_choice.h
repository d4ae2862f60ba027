// The cells that `run` is asked for: by name, by a matrix file, or as a run's failures.
#pragma once

#include "harness/plan/matrix_file.h"
#include "reports/run.h"

// What is not given is zero or NULL.
typedef struct {
    rk_words patterns, topologies;
    const char *variant, *backend, *device;
    rk_seeds seeds;
    bool has_seeds;          // whether those replace a matrix file's
    const char *matrix;      // a file
    const char *failures_of; // a database, whose last run's failures are wanted
    const char *shard;       // "I/N"
    int repeats;
    bool is_on_installed; // as its catalogue's cases are
} rk_cell_request;

typedef struct {
    rk_matrix matrix; // sealed, and never empty

    // What the matrix borrows from.
    rk_catalogue catalogue;
    rk_matrix_file file;
    rk_run last_run;
} rk_cell_choice;

// The choice starts with nothing but its catalogue. Close it whether or not this succeeds.
rk_status rk_choose_cells(rk_cell_choice *choice, const rk_cell_request *request, rk_error *error);
void rk_cell_choice_close(rk_cell_choice *choice);

// A list of one word, or of none if it is NULL. It points at the variable.
#define RK_WORDS_OF(word) ((rk_words){(const char **)&(word), (word) != NULL, 0})
