// A stored run, in memory. It owns all that it points at.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "reports/coverage.h"

typedef struct {
    const char *name, *value;
    int shard; // of a run that has been loaded
} rk_fact;

typedef struct {
    const char *name, *family, *source, *summary;
    const char *replay; // as rk_write_replay takes it
} rk_case_note;

// From best to worst.
typedef enum {
    RK_CELL_PASSED,
    RK_CELL_SKIPPED,
    RK_CELL_FLAKY,
    RK_CELL_ERRED,
    RK_CELL_FAILED,
    RK_CELL_STATES
} rk_cell_state;

// A cell with all its samples. It is flaky if they differ in verdict or in the kind of finding.
typedef struct {
    const char *case_name, *variant, *topology, *backend, *device;
    int64_t seed;
    int shard;
    bool shared_gpus;
    rk_cell_state state;
    int samples, passed;
    double *seconds; // [samples], ascending
    double
        *variant_seconds; // [samples]: the part without reference and checks; 0 if it is not known
    rk_coverage coverage;
    const char *warnings; // JSON: the first of each kind that any sample had; or NULL

    // Of its first worst sample. Each is NULL, or 0, if there is none.
    const char *expected, *reason, *finding_kind, *message;
    const char *finding, *comparison; // JSON
    int64_t timeline_id;
} rk_stored_cell;

typedef struct rk_run {
    int64_t id, planned_cells, sample_count;
    const char *started_at, *commit, *command, *hosts, *label;
    bool is_rerun; // of another run's failures
    double timeout;
    int shard_count, shards_present, shards_finished;

    rk_stored_cell *cells; // in the order of rk_order_cells
    rk_fact *facts;        // by name
    rk_case_note *cases;
    int cell_count, fact_count, case_count;
    int64_t tally[RK_CELL_STATES];

    struct rk_owned *owned;
} rk_run;

// Memory that lasts as long as the run. NULL if there is none.
void *rk_run_allocate(rk_run *run, int64_t bytes);
void rk_run_close(rk_run *run);

// Whether all its shards and cells are there, and each shard ran to its end.
bool rk_run_is_complete(const rk_run *run);

// "" if the shard has no such fact.
const char *rk_run_fact(const rk_run *run, int shard, const char *name);

// NULL if the run has no such case.
const rk_case_note *rk_run_case(const rk_run *run, const char *name);

// A series is a cell over all its seeds. Cells are ordered by series, and then by seed.
int rk_order_series(const rk_stored_cell *a, const rk_stored_cell *b);
int rk_order_cells(const rk_stored_cell *a, const rk_stored_cell *b);

static inline bool rk_is_in_trouble(const rk_stored_cell *cell) {
    return cell && cell->state >= RK_CELL_FLAKY;
}

static inline bool rk_has_run(const rk_stored_cell *cell) {
    return cell && cell->state != RK_CELL_SKIPPED;
}

static inline bool rk_passed_unchecked(const rk_stored_cell *cell) {
    return cell && cell->state == RK_CELL_PASSED && !cell->expected &&
           rk_no_check_applied(cell->coverage.checked);
}

// Whether its warnings call for attention. Those that come with a documented bug do not.
static inline bool rk_is_warned(const rk_stored_cell *cell) {
    return cell && cell->warnings && !(cell->state == RK_CELL_PASSED && cell->expected);
}

// For a pass "shown", "hidden", "clean" or "unchecked"; otherwise "skipped", "flaky", "error" or
// "failed".
const char *rk_state_word(const rk_stored_cell *cell);

bool rk_ran_on_stand_ins(const rk_stored_cell *cell);

void rk_sort_numbers(double *numbers, int count);
double rk_median(const double *ascending, int count);
