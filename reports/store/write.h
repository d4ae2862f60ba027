// Storing a run as it goes.
#pragma once

#include "reports/result.h"
#include "reports/run.h"
#include "reports/store/store.h"

// One invocation. It is a run of its own, and one shard of that run's matrix.
typedef struct {
    const char *command, *commit, *host;
    const char *matrix;    // the same text for the same cells
    int64_t planned_cells; // of the whole matrix
    int shard, shard_count;
    double timeout;       // 0 if none was given
    const rk_fact *facts; // the machine's, and the libraries' versions
    const rk_case_note *cases;
    int fact_count, case_count;
    const char *label; // optional
    bool is_rerun;     // of another run's failures
} rk_run_header;

typedef struct {
    int64_t run_id;
    int shard;
} rk_run_key;

bool rk_store_begin_run(rk_store *store, const rk_run_header *header, rk_run_key *key);

// One that only the cells could tell. Of two with one name, the first stays.
bool rk_store_add_fact(rk_store *store, rk_run_key key, const char *name, const char *value);

// Stores all of them or none.
bool rk_store_add_results(rk_store *store, rk_run_key key, const rk_result *results, int count);

// A run that never gets here shows as incomplete.
bool rk_store_finish_run(rk_store *store, rk_run_key key);
