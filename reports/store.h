// The SQLite store; docs/database.md describes the schema. Each write is one transaction, in the
// rollback journal, and waits its turn if another process is writing.
#pragma once

#include <stdbool.h>

#include "reports/result.h"

typedef struct {
    struct sqlite3 *database;
    const char *path;  // borrowed
    char problem[512]; // why the last call returned false; it names the file
} rk_store;

// Creates the file if there is none. One that is not Rankle's, or is from a later version, is
// refused and left as it was. Close the store whether or not this succeeds.
bool rk_store_open(rk_store *store, const char *path);
void rk_store_close(rk_store *store);

typedef struct {
    const char *name, *value;
} rk_fact;

typedef struct {
    const char *command, *commit, *host;
    const rk_fact *facts; // the machine's, and the libraries' versions
    int fact_count;
    int64_t planned_cells;
} rk_run_header;

bool rk_store_begin_run(rk_store *store, const rk_run_header *header, int64_t *run_id);

// Stores all of them or none.
bool rk_store_add_results(rk_store *store, int64_t run_id, const rk_result *results, int count);

// A run that never gets here shows as incomplete.
bool rk_store_finish_run(rk_store *store, int64_t run_id);
