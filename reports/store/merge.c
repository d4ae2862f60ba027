// The sources' runs are taken in the order in which they started, and each goes to one run here.
#include "reports/store/merge.h"

#include <string.h>

#include "reports/store/sql.h"

static void pass_on_problem(rk_store *target, const rk_store *source) {
    if (rk_sql_is_sound(target))
        memcpy(target->problem, source->problem, sizeof target->problem);
}

// Runs `insert` on each row of `rows`, with the row's columns as its first parameters, and `extra`
// as the one after them. Returns how many rows that changed.
static int64_t copy_rows(rk_store *target, const char *insert, rk_store *source, sqlite3_stmt *rows,
                         int64_t extra) {
    sqlite3_stmt *statement = rk_sql_prepare(target, insert);
    int64_t changed = 0;
    while (rk_sql_is_sound(target) && rk_sql_step(source, rows)) {
        int columns = sqlite3_column_count(rows);
        sqlite3_reset(statement);
        for (int i = 0; i < columns; i++)
            rk_sql_check(target,
                         sqlite3_bind_value(statement, i + 1, sqlite3_column_value(rows, i)));
        if (sqlite3_bind_parameter_count(statement) > columns)
            rk_sql_check(target, sqlite3_bind_int64(statement, columns + 1, extra));
        rk_sql_step(target, statement);
        changed += sqlite3_changes(target->database);
    }
    sqlite3_finalize(statement);
    sqlite3_finalize(rows);
    pass_on_problem(target, source);
    return changed;
}

// clang-format off
#define RUN_COLUMNS "commit_id, matrix, label, planned_cells, shard_count, timeout, is_rerun"
#define CELL_COLUMNS \
    "shard, case_name, variant, topology, backend, device, seed, sample, verdict, reason, " \
    "expected, unchecked, finding_kind, message, finding, timeline_id, seconds, " \
    "compute_seconds, communication_seconds, bytes_moved, not_checked, checked, warnings, " \
    "comparison, shared_gpus"

// `incoming` has a row for each shard of each source. In the rest, ?1 and ?2 name a source and one
// of its runs, and `own` is that run's rows.
#define OWN "WITH own AS (SELECT * FROM incoming WHERE source = ?1 AND source_run = ?2) "

static const char make_incoming[] =
    "CREATE TEMP TABLE incoming (source_run, shard, uid, started_at, " RUN_COLUMNS ", source); "
    "CREATE INDEX temp.by_run ON incoming (source, source_run)";
static const char list_source[] =
    "SELECT run_id, shard, uid, started_at, " RUN_COLUMNS " FROM shards JOIN runs ON id = run_id";
static const char add_incoming[] =
    "INSERT INTO incoming VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

static const char run_with_a_shard_of_ours[] =
    OWN "SELECT max(run_id) FROM shards JOIN own USING (uid)";

// Without a label, only the time tells tonight's shards from last night's.
static const char latest_like_run[] =
    OWN "SELECT max(id) FROM runs JOIN own USING (commit_id, matrix, label, shard_count) "
        "JOIN shards ON run_id = id WHERE shard_count > 1 AND (label != '' "
        "OR abs(julianday(shards.started_at) - julianday(own.started_at)) < 0.5)";

// With one label, two shards of one number are attempts at the same work. Where the earlier was cut
// short, the later stands for both. ?3 is the run.
static const char attempts_to_drop_here[] =
    OWN "SELECT shard FROM shards JOIN own USING (shard) WHERE run_id = ?3 AND label != '' "
        "AND finished_at IS NULL AND shards.started_at < own.started_at "
        "AND own.uid NOT IN (SELECT uid FROM shards)";
static const char has_later_attempt[] =
    OWN "SELECT count(*) FROM shards JOIN own USING (shard) WHERE run_id = ?3 AND shard = ?4 "
        "AND label != '' AND shards.started_at > own.started_at";

// Shards that have been merged already stay together, unless a label says that they belong here.
static const char would_be_torn[] =
    OWN "SELECT count(*) FROM shards JOIN own USING (shard) WHERE run_id = ?3 AND label = ''";

static const char has_shard[] = "SELECT count(*) FROM shards WHERE run_id = ? AND shard = ?";
static const char add_run[] =
    OWN "INSERT INTO runs (" RUN_COLUMNS ") SELECT " RUN_COLUMNS " FROM own LIMIT 1";

// In these, ?1 and ?2 name a run and a shard of the source.
typedef struct {
    const char *select, *insert;
} table_copy;

#define OF_THE_SHARD " WHERE run_id = ?1 AND shard = ?2"
static const table_copy about_the_shard[] = {
    {"SELECT shard, uid, command, host, started_at, finished_at FROM shards" OF_THE_SHARD,
     "INSERT INTO shards (shard, uid, command, host, started_at, finished_at, run_id) "
     "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (uid) "
     "DO UPDATE SET finished_at = ?6 WHERE finished_at IS NULL AND ?6 NOT NULL"},
    {"SELECT shard, name, value FROM environment" OF_THE_SHARD,
     "INSERT OR IGNORE INTO environment (shard, name, value, run_id) VALUES (?, ?, ?, ?)"},
    {"SELECT name, family, source, summary, replay FROM cases JOIN shards USING (run_id)"
     OF_THE_SHARD,
     "INSERT OR IGNORE INTO cases (name, family, source, summary, replay, run_id) "
     "VALUES (?, ?, ?, ?, ?, ?)"},
    {"SELECT * FROM timelines WHERE id IN (SELECT timeline_id FROM cells" OF_THE_SHARD ")",
     "INSERT OR IGNORE INTO timelines VALUES (?, ?)"},
};
static const table_copy its_samples = {
    "SELECT " CELL_COLUMNS " FROM cells" OF_THE_SHARD,
    "INSERT INTO cells (" CELL_COLUMNS ", run_id) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT DO NOTHING"};
// clang-format on

// One run of one source, on its way in.
typedef struct {
    rk_store *target, *source;
    rk_sql_value source_index, source_run;
    int64_t like_run; // that its new shards join if there is room, or 0
    int64_t new_run;  // made for those that cannot, or 0
} arrival;

#define ASK(self, sql, ...)                                                                        \
    rk_sql_once((self)->target, sql, (self)->source_index, (self)->source_run, __VA_ARGS__)

static int64_t ask(const arrival *self, const char *sql) {
    return rk_sql_once(self->target, sql, self->source_index, self->source_run);
}

static void drop_earlier_attempts(const arrival *self) {
    static const char *const deletions[] = {"DELETE FROM cells" OF_THE_SHARD,
                                            "DELETE FROM environment" OF_THE_SHARD,
                                            "DELETE FROM shards" OF_THE_SHARD};
    for (int64_t shard; (shard = ASK(self, attempts_to_drop_here, RK_INTEGER(self->like_run)));)
        for (size_t i = 0; i < sizeof deletions / sizeof deletions[0]; i++)
            rk_sql_once(self->target, deletions[i], RK_INTEGER(self->like_run), RK_INTEGER(shard));
}

// The run that the shard goes to; 0 if it is an attempt that a later one stands for.
static int64_t place_shard(arrival *self, rk_sql_value shard, const char *uid, bool is_finished) {
    int64_t known =
        rk_sql_once(self->target, "SELECT run_id FROM shards WHERE uid = ?", RK_TEXT(uid));
    if (known)
        return known;
    if (self->like_run && !rk_sql_once(self->target, has_shard, RK_INTEGER(self->like_run), shard))
        return self->like_run;
    if (!is_finished && ASK(self, has_later_attempt, RK_INTEGER(self->like_run), shard))
        return 0;
    if (!self->new_run) {
        ask(self, add_run);
        self->new_run = sqlite3_last_insert_rowid(self->target->database);
    }
    return self->new_run;
}

static int64_t copy_table(const arrival *self, const table_copy *table, rk_sql_value shard,
                          int64_t run) {
    return copy_rows(self->target, table->insert, self->source,
                     rk_sql_query(self->source, table->select, self->source_run, shard), run);
}

// Returns how many samples were new.
static int64_t bring_in(arrival *self) {
    self->like_run = ask(self, run_with_a_shard_of_ours);
    if (!self->like_run) {
        self->like_run = ask(self, latest_like_run);
        if (ASK(self, would_be_torn, RK_INTEGER(self->like_run)))
            self->like_run = 0;
    }
    drop_earlier_attempts(self);
    sqlite3_stmt *shards = rk_sql_query(
        self->source, "SELECT shard, uid, finished_at NOT NULL FROM shards WHERE run_id = ?",
        self->source_run);
    int64_t added = 0;
    while (rk_sql_step(self->source, shards)) {
        rk_sql_value shard = RK_INTEGER(sqlite3_column_int64(shards, 0));
        int64_t run =
            place_shard(self, shard, rk_sql_text(shards, 1), sqlite3_column_int(shards, 2));
        for (size_t i = 0; run && i < sizeof about_the_shard / sizeof about_the_shard[0]; i++)
            copy_table(self, &about_the_shard[i], shard, run);
        added += run ? copy_table(self, &its_samples, shard, run) : 0;
    }
    sqlite3_finalize(shards);
    pass_on_problem(self->target, self->source);
    return added;
}

bool rk_store_merge(rk_store *target, rk_store *sources, int count, json_t *run_ids,
                    int64_t *added_samples) {
    *added_samples = 0;
    rk_sql_begin(target, RK_STORE_WRITE);
    rk_sql_execute(target, make_incoming);
    for (int i = 0; i < count; i++) {
        rk_sql_begin(&sources[i], RK_STORE_READ); // so that a running shard is read at one moment
        if (!sources[i].is_blank)
            copy_rows(target, add_incoming, &sources[i], rk_sql_prepare(&sources[i], list_source),
                      i);
    }
    sqlite3_stmt *runs = rk_sql_prepare(
        target, "SELECT source, source_run FROM incoming GROUP BY 1, 2 ORDER BY min(started_at)");
    while (rk_sql_step(target, runs)) {
        int index = sqlite3_column_int(runs, 0);
        *added_samples += bring_in(&(arrival){target, &sources[index], RK_INTEGER(index),
                                              RK_INTEGER(sqlite3_column_int64(runs, 1)), 0, 0});
    }
    sqlite3_finalize(runs);
    for (int i = 0; i < count; i++)
        rk_sql_end(&sources[i]);

    runs = rk_sql_prepare(
        target, "SELECT DISTINCT run_id FROM shards JOIN incoming USING (uid) ORDER BY 1");
    while (rk_sql_step(target, runs))
        json_array_append_new(run_ids, json_integer(sqlite3_column_int64(runs, 0)));
    sqlite3_finalize(runs);
    rk_sql_execute(target, "DROP TABLE incoming");
    return rk_sql_end(target);
}
