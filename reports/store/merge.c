// It plans in a temporary table, `incoming`, with a row for each shard of each source.
#include "reports/store/merge.h"

#include <string.h>

#include "reports/store/sql.h"

// A run from an earlier merge takes a late shard only if they started within this many days of
// each other. Otherwise tonight's shard could fill the gap that last night's left.
#define LATENESS "0.5"

#define ALIKE(a, b)                                                                                \
    a ".matrix = " b ".matrix AND " a ".commit_id = " b ".commit_id AND " a ".shard_count = " b    \
      ".shard_count"
#define OF_THE_SOURCE_RUN "source = ?1 AND source_run = ?2"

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
    if (!rk_sql_is_sound(source) && rk_sql_is_sound(target))
        memcpy(target->problem, source->problem, sizeof target->problem);
    return changed;
}

static void list_shards(rk_store *target, rk_store *sources, int count) {
    rk_sql_execute(
        target,
        "CREATE TEMP TABLE incoming (source_run, shard, uid, started_at, commit_id, matrix, "
        "planned_cells, shard_count, timeout, source, party, run_id)");
    for (int i = 0; i < count; i++)
        if (!sources[i].is_blank)
            copy_rows(
                target, "INSERT INTO incoming VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)",
                &sources[i],
                rk_sql_prepare(
                    &sources[i],
                    "SELECT run_id, shard, uid, started_at, commit_id, matrix, planned_cells, "
                    "shard_count, timeout FROM shards JOIN runs ON id = run_id"),
                i);
    rk_sql_execute(
        target,
        "CREATE INDEX temp.by_run ON incoming (source, source_run); "
        "CREATE INDEX temp.by_party ON incoming (party, shard); "
        "CREATE INDEX temp.by_uid ON incoming (uid); "
        "CREATE INDEX temp.by_matrix ON incoming (matrix, commit_id); "
        "UPDATE incoming SET run_id = (SELECT run_id FROM shards WHERE uid = incoming.uid)");
}

// A party is the shards that will be one run. A source's run stays whole. It joins a party that has
// one of its shards already, or else the latest like party if that has room, or else starts one.
static void form_parties(rk_store *target) {
    sqlite3_stmt *runs = rk_sql_prepare(
        target, "SELECT source, source_run FROM incoming GROUP BY 1, 2 ORDER BY min(started_at)");
    for (int64_t parties = 0; rk_sql_step(target, runs);) {
        rk_sql_value source = RK_INTEGER(sqlite3_column_int64(runs, 0));
        rk_sql_value run = RK_INTEGER(sqlite3_column_int64(runs, 1));
        int64_t party = rk_sql_once(target,
                                    "SELECT max(party) FROM incoming WHERE uid IN (SELECT uid FROM "
                                    "incoming WHERE " OF_THE_SOURCE_RUN ")",
                                    source, run);
        if (!party)
            party = rk_sql_once(
                target,
                "SELECT max(other.party) FROM incoming own JOIN incoming other ON " ALIKE(
                    "own", "other") " WHERE own.source = ?1 AND own.source_run = ?2",
                source, run);
        bool clashes =
            rk_sql_once(target,
                        "SELECT count(*) FROM incoming own JOIN incoming other USING (shard) WHERE "
                        "own.source = ?1 AND "
                        "own.source_run = ?2 AND other.party = ?3 AND own.uid != other.uid",
                        source, run, RK_INTEGER(party));
        rk_sql_once(target, "UPDATE incoming SET party = ?3 WHERE " OF_THE_SOURCE_RUN, source, run,
                    RK_INTEGER(party && !clashes ? party : ++parties));
    }
    sqlite3_finalize(runs);
}

// The run that has one of the party's shards already, or else the latest like run if that is
// recent. It must have room for the party's new shards, and failing that a new run takes them.
static int64_t choose_run(rk_store *target, rk_sql_value party) {
    int64_t run = rk_sql_once(target, "SELECT max(run_id) FROM incoming WHERE party = ?", party);
    if (!run)
        run = rk_sql_once(target,
                          "SELECT id FROM shards JOIN runs ON id = shards.run_id JOIN incoming ON "
                          "party = ?1 WHERE id = "
                          "(SELECT max(id) FROM runs JOIN incoming ON " ALIKE(
                              "runs", "incoming") " WHERE party = ?1) "
                                                  "AND abs(julianday(shards.started_at) - "
                                                  "julianday(incoming.started_at)) < " LATENESS,
                          party);
    if (run && !rk_sql_once(target,
                            "SELECT count(*) FROM shards JOIN incoming USING (shard) WHERE "
                            "shards.run_id = ? AND party = ? "
                            "AND incoming.run_id IS NULL",
                            RK_INTEGER(run), party))
        return run;
    rk_sql_once(target,
                "INSERT INTO runs (commit_id, matrix, planned_cells, shard_count, timeout) SELECT "
                "commit_id, matrix, "
                "planned_cells, shard_count, timeout FROM incoming WHERE party = ? LIMIT 1",
                party);
    return sqlite3_last_insert_rowid(target->database);
}

#define CELL_COLUMNS                                                                               \
    "shard, case_name, variant, topology, backend, device, seed, sample, verdict, reason, "        \
    "expected, unchecked, finding_kind, message, finding, timeline_id, seconds, "                  \
    "compute_seconds, communication_seconds, bytes_moved"
#define OF_THE_SHARD "WHERE run_id = ?1 AND shard = ?2"

// Returns how many samples were new.
static int64_t copy_shard(rk_store *target, int64_t run, rk_store *source, rk_sql_value source_run,
                          rk_sql_value shard) {
    static const struct {
        const char *select, *insert;
    } tables[] = {
        {"SELECT shard, uid, command, host, started_at, finished_at FROM shards " OF_THE_SHARD,
         "INSERT INTO shards (shard, uid, command, host, started_at, finished_at, run_id) VALUES "
         "(?, ?, ?, ?, ?, ?, ?) "
         "ON CONFLICT DO UPDATE SET finished_at = ?6 WHERE finished_at IS NULL AND ?6 NOT NULL"},
        {"SELECT shard, name, value FROM environment " OF_THE_SHARD,
         "INSERT OR IGNORE INTO environment (shard, name, value, run_id) VALUES (?, ?, ?, ?)"},
        {"SELECT name, family, source, summary FROM cases JOIN shards USING (run_id) " OF_THE_SHARD,
         "INSERT OR IGNORE INTO cases (name, family, source, summary, run_id) VALUES (?, ?, ?, ?, "
         "?)"},
        {"SELECT id, timeline FROM timelines WHERE id IN (SELECT timeline_id FROM "
         "cells " OF_THE_SHARD ")",
         "INSERT OR IGNORE INTO timelines VALUES (?, ?)"},
        {"SELECT " CELL_COLUMNS " FROM cells " OF_THE_SHARD,
         "INSERT INTO cells (" CELL_COLUMNS ", run_id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
         "?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"},
    };
    int64_t added = 0;
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++)
        added = copy_rows(target, tables[i].insert, source,
                          rk_sql_query(source, tables[i].select, source_run, shard), run);
    return added;
}

static int64_t copy_party(rk_store *target, rk_store *sources, rk_sql_value party) {
    rk_sql_value run = RK_INTEGER(choose_run(target, party));
    rk_sql_once(target, "UPDATE incoming SET run_id = ? WHERE party = ? AND run_id IS NULL", run,
                party);
    sqlite3_stmt *shards = rk_sql_query(
        target, "SELECT run_id, source, source_run, shard FROM incoming WHERE party = ?", party);
    int64_t added = 0;
    while (rk_sql_step(target, shards))
        added += copy_shard(target, sqlite3_column_int64(shards, 0),
                            &sources[sqlite3_column_int(shards, 1)],
                            RK_INTEGER(sqlite3_column_int64(shards, 2)),
                            RK_INTEGER(sqlite3_column_int64(shards, 3)));
    sqlite3_finalize(shards);
    return added;
}

bool rk_store_merge(rk_store *target, rk_store *sources, int count, json_t *run_ids,
                    int64_t *added_samples) {
    *added_samples = 0;
    rk_sql_begin(target, RK_STORE_WRITE);
    for (int i = 0; i < count; i++) // so that a shard that is still running is read at one moment
        rk_sql_begin(&sources[i], RK_STORE_READ);
    list_shards(target, sources, count);
    form_parties(target);
    int64_t parties =
        rk_sql_finish(target, rk_sql_prepare(target, "SELECT max(party) FROM incoming"));
    for (int64_t party = 1; party <= parties; party++)
        *added_samples += copy_party(target, sources, RK_INTEGER(party));
    for (int i = 0; i < count; i++)
        rk_sql_end(&sources[i]);

    sqlite3_stmt *runs = rk_sql_prepare(target, "SELECT DISTINCT run_id FROM incoming ORDER BY 1");
    while (rk_sql_step(target, runs))
        json_array_append_new(run_ids, json_integer(sqlite3_column_int64(runs, 0)));
    sqlite3_finalize(runs);
    rk_sql_execute(target, "DROP TABLE incoming");
    return rk_sql_end(target);
}
