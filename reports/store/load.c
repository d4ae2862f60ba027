#include "reports/store/load.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "reports/installed.h"
#include "reports/store/sql.h"
#include "reports/warnings.h"

// clang-format off
// Runs go by when they started, since an old one may be merged late. ?1 is the run to look before.
#define EARLIER \
    "WITH dated AS (SELECT runs.*, min(started_at) AS at, count(finished_at) AS finished " \
    "               FROM runs JOIN shards ON run_id = id GROUP BY id) " \
    "SELECT id FROM dated WHERE (?1 = 0 OR (at, id) < (SELECT at, id FROM dated WHERE id = ?1)) "

static const char latest_before[] = EARLIER "ORDER BY at DESC, id DESC LIMIT 1";

static const char fittest_baseline[] =
    EARLIER "AND finished = shard_count AND NOT is_rerun "
            "AND EXISTS (SELECT * FROM cells WHERE run_id = id AND verdict = 'pass') "
            "AND NOT EXISTS (SELECT * FROM cells WHERE run_id = id AND variant = '" RK_INSTALLED_VARIANT "') "
            "ORDER BY matrix = (SELECT matrix FROM runs WHERE id = ?1) DESC, at DESC, id DESC LIMIT 1";
// clang-format on

static bool find_run(rk_store *store, const char *sql, int64_t id, int64_t *found) {
    rk_sql_begin(store, RK_STORE_READ);
    *found = store->is_blank ? 0 : rk_sql_once(store, sql, RK_INTEGER(id));
    return rk_sql_end(store);
}

bool rk_store_run_before(rk_store *store, int64_t id, int64_t *found) {
    return find_run(store, latest_before, id, found);
}

bool rk_store_find_baseline(rk_store *store, int64_t id, int64_t *found) {
    return find_run(store, fittest_baseline, id, found);
}

typedef struct {
    rk_store *store;
    rk_run *run;
    sqlite3_stmt *query;
} loader;

// Neighbouring rows repeat most of their texts, so `like` is used again if it is equal. NULL stays.
static const char *keep_optional(const loader *self, int column, const char *like) {
    const char *text = (const char *)sqlite3_column_text(self->query, column);
    if (!text || (like && strcmp(text, like) == 0))
        return text ? like : NULL;
    size_t size = strlen(text) + 1;
    char *copy = rk_sql_allocated(self->store, rk_run_allocate(self->run, (int64_t)size));
    return copy ? memcpy(copy, text, size) : NULL;
}

static const char *keep(const loader *self, int column, const char *like) {
    const char *text = keep_optional(self, column, like);
    return text ? text : "";
}

static void start(loader *self, const char *sql) {
    sqlite3_finalize(self->query);
    self->query = rk_sql_query(self->store, sql, RK_INTEGER(self->run->id));
}

// Room for the rows that a query counts.
static void *make_room(loader *self, const char *counting, size_t size, int64_t *room) {
    *room = rk_sql_once(self->store, counting, RK_INTEGER(self->run->id));
    void *memory = *room < INT_MAX ? rk_run_allocate(self->run, *room * (int64_t)size) : NULL;
    return rk_sql_allocated(self->store, memory);
}

static void load_header(loader *self) {
    rk_run *run = self->run;
    if (!self->store->is_blank)
        start(self, "SELECT planned_cells, commit_id, timeout, shard_count, count(*), "
                    "count(finished_at), min(started_at), command, "
                    "replace(group_concat(DISTINCT host), ',', ', '), label, is_rerun FROM runs "
                    "JOIN shards ON run_id = id WHERE id = ? GROUP BY id");
    if (self->store->is_blank || !rk_sql_step(self->store, self->query)) {
        char cause[96];
        snprintf(cause, sizeof cause,
                 "it has no run %" PRId64 "; `rankle report --list` shows its runs", run->id);
        rk_sql_refuse(self->store, cause);
        return;
    }
    run->planned_cells = sqlite3_column_int64(self->query, 0);
    run->commit = keep(self, 1, NULL);
    run->timeout = sqlite3_column_double(self->query, 2);
    run->shard_count = sqlite3_column_int(self->query, 3);
    run->shards_present = sqlite3_column_int(self->query, 4);
    run->shards_finished = sqlite3_column_int(self->query, 5);
    run->started_at = keep(self, 6, NULL);
    run->command = keep(self, 7, NULL);
    run->hosts = keep(self, 8, NULL);
    run->label = keep(self, 9, NULL);
    run->is_rerun = sqlite3_column_int(self->query, 10);
}

static void load_notes(loader *self) {
    rk_run *run = self->run;
    int64_t room = 0;
    run->facts = make_room(self, "SELECT count(*) FROM environment WHERE run_id = ?",
                           sizeof(rk_fact), &room);
    start(self, "SELECT name, value, shard FROM environment WHERE run_id = ? ORDER BY name, shard");
    while (run->fact_count < room && rk_sql_step(self->store, self->query))
        run->facts[run->fact_count++] =
            (rk_fact){keep(self, 0, NULL), keep(self, 1, NULL), sqlite3_column_int(self->query, 2)};

    run->cases =
        make_room(self, "SELECT count(*) FROM cases WHERE run_id = ?", sizeof(rk_case_note), &room);
    start(self,
          "SELECT name, family, source, summary, replay FROM cases WHERE run_id = ? ORDER BY name");
    while (run->case_count < room && rk_sql_step(self->store, self->query))
        run->cases[run->case_count++] =
            (rk_case_note){keep(self, 0, NULL), keep(self, 1, NULL), keep(self, 2, NULL),
                           keep(self, 3, NULL), keep_optional(self, 4, NULL)};
}

// The columns of a sample.
enum {
    CASE_NAME,
    VARIANT,
    TOPOLOGY,
    BACKEND,
    DEVICE,
    SEED,
    SHARD,
    VERDICT,
    SECONDS,
    EXPECTED,
    REASON,
    KIND,
    MESSAGE,
    FINDING,
    TIMELINE,
    VARIANT_SECONDS,
    CHECKED,
    NOT_CHECKED,
    WARNINGS,
    COMPARISON,
    SHARED_GPUS
};

static rk_cell_state state_of(const char *verdict) {
    return strcmp(verdict, "pass") == 0    ? RK_CELL_PASSED
           : strcmp(verdict, "skip") == 0  ? RK_CELL_SKIPPED
           : strcmp(verdict, "error") == 0 ? RK_CELL_ERRED
                                           : RK_CELL_FAILED;
}

static rk_stored_cell read_sample(const loader *self, const rk_stored_cell *last) {
    rk_cell_state state = state_of(rk_sql_text(self->query, VERDICT));
    const char *checked = keep_optional(self, CHECKED, last->coverage.checked);
    return (rk_stored_cell){
        .case_name = keep(self, CASE_NAME, last->case_name),
        .variant = keep(self, VARIANT, last->variant),
        .topology = keep(self, TOPOLOGY, last->topology),
        .backend = keep(self, BACKEND, last->backend),
        .device = keep(self, DEVICE, last->device),
        .seed = sqlite3_column_int64(self->query, SEED),
        .shard = sqlite3_column_int(self->query, SHARD),
        .shared_gpus = sqlite3_column_int(self->query, SHARED_GPUS),
        .state = state,
        .samples = 1,
        .passed = state == RK_CELL_PASSED,
        .expected = keep_optional(self, EXPECTED, last->expected),
        .reason = keep_optional(self, REASON, last->reason),
        .finding_kind = keep_optional(self, KIND, last->finding_kind),
        .message = keep_optional(self, MESSAGE, last->message),
        .finding = keep_optional(self, FINDING, last->finding),
        .comparison = keep_optional(self, COMPARISON, last->comparison),
        .warnings = keep_optional(self, WARNINGS, last->warnings),
        .timeline_id = sqlite3_column_int64(self->query, TIMELINE),
        .coverage = {.checked = checked,
                     .ever_checked = checked,
                     .not_checked = keep_optional(self, NOT_CHECKED, last->coverage.not_checked)},
    };
}

// `worst` is the state of the sample whose details the cell has.
static void add_sample(const loader *self, rk_stored_cell *cell, rk_cell_state *worst,
                       rk_stored_cell sample) {
    bool differs =
        sample.state != cell->state || strcmp(sample.finding_kind ? sample.finding_kind : "",
                                              cell->finding_kind ? cell->finding_kind : "") != 0;
    rk_stored_cell joined = sample.state > *worst ? sample : *cell;
    if (sample.state > *worst)
        *worst = sample.state;
    joined.state = differs ? RK_CELL_FLAKY : cell->state;
    joined.samples = cell->samples + 1;
    joined.passed = cell->passed + sample.passed;
    joined.seconds = cell->seconds;
    joined.variant_seconds = cell->variant_seconds;
    joined.coverage = cell->coverage;
    joined.warnings = cell->warnings;
    if (!rk_join_coverage(self->run, &joined.coverage, &sample.coverage) ||
        !rk_join_warnings(self->run, &joined.warnings, sample.warnings))
        rk_sql_refuse(self->store, "out of memory");
    *cell = joined;
}

static void load_cells(loader *self) {
    rk_run *run = self->run;
    int64_t room = 0;
    run->cells = make_room(self, "SELECT count(*) FROM cells WHERE run_id = ?",
                           sizeof(rk_stored_cell), &room);
    double *seconds =
        rk_sql_allocated(self->store, rk_run_allocate(run, 2 * room * (int64_t)sizeof(double)));
    start(self, "SELECT case_name, variant, topology, backend, device, seed, shard, verdict, "
                "seconds, expected, reason, "
                "finding_kind, message, finding, timeline_id, compute_seconds + "
                "communication_seconds, checked, not_checked, warnings, comparison, shared_gpus "
                "FROM cells WHERE run_id = ? "
                "ORDER BY case_name, variant, topology, backend, device, seed, sample");
    rk_stored_cell sample = {0};
    rk_cell_state worst = RK_CELL_PASSED;
    for (int64_t row = 0; row < room && rk_sql_step(self->store, self->query); row++) {
        sample = read_sample(self, &sample);
        sample.seconds = &seconds[run->sample_count++];
        sample.variant_seconds = sample.seconds + room;
        *sample.seconds = sqlite3_column_double(self->query, SECONDS);
        *sample.variant_seconds = sqlite3_column_double(self->query, VARIANT_SECONDS);
        if (run->cell_count > 0 && rk_order_cells(&sample, &run->cells[run->cell_count - 1]) == 0) {
            add_sample(self, &run->cells[run->cell_count - 1], &worst, sample);
        } else {
            run->cells[run->cell_count++] = sample;
            worst = sample.state;
        }
    }
    for (int i = 0; i < run->cell_count; i++) {
        rk_sort_numbers(run->cells[i].seconds, run->cells[i].samples);
        run->tally[run->cells[i].state]++;
    }
}

bool rk_store_load_run(rk_store *store, int64_t id, rk_run *run) {
    *run = (rk_run){.id = id};
    loader self = {.store = store, .run = run};
    rk_sql_begin(store, RK_STORE_READ);
    load_header(&self);
    load_notes(&self);
    load_cells(&self);
    sqlite3_finalize(self.query);
    return rk_sql_end(store);
}

bool rk_store_load_timeline(rk_store *store, int64_t timeline_id, json_t **timeline,
                            size_t *bytes) {
    rk_sql_begin(store, RK_STORE_READ);
    sqlite3_stmt *query =
        rk_sql_query(store, "SELECT timeline FROM timelines WHERE id = ?", RK_INTEGER(timeline_id));
    const char *text = rk_sql_step(store, query) ? rk_sql_text(query, 0) : "";
    *timeline = json_loads(text, 0, NULL);
    *bytes = strlen(text);
    sqlite3_finalize(query);
    return rk_sql_end(store);
}
