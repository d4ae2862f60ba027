#include "reports/store/write.h"

#include <stdlib.h>

#include "reports/store/sql.h"

bool rk_store_begin_run(rk_store *store, const rk_run_header *header, rk_run_key *key) {
    rk_sql_begin(store, RK_STORE_WRITE);
    rk_sql_once(store,
                "INSERT INTO runs (commit_id, matrix, label, planned_cells, shard_count, timeout, "
                "is_rerun) VALUES (?, ?, ?, ?, ?, ?, ?)",
                RK_TEXT(header->commit), RK_TEXT(header->matrix),
                RK_TEXT(header->label ? header->label : ""), RK_INTEGER(header->planned_cells),
                RK_INTEGER(header->shard_count),
                RK_IF(header->timeout > 0, RK_REAL(header->timeout)), RK_INTEGER(header->is_rerun));
    *key = (rk_run_key){sqlite3_last_insert_rowid(store->database), header->shard};
    rk_sql_value run = RK_INTEGER(key->run_id);
    rk_sql_value shard = RK_INTEGER(key->shard);
    rk_sql_once(store,
                "INSERT INTO shards (run_id, shard, command, host, started_at) VALUES (?, ?, ?, "
                "?, " RK_SQL_NOW ")",
                run, shard, RK_TEXT(header->command), RK_TEXT(header->host));
    for (int i = 0; i < header->fact_count; i++)
        rk_sql_once(store, "INSERT INTO environment VALUES (?, ?, ?, ?)", run, shard,
                    RK_TEXT(header->facts[i].name), RK_TEXT(header->facts[i].value));
    for (int i = 0; i < header->case_count; i++) {
        const rk_case_note *note = &header->cases[i];
        rk_sql_once(store, "INSERT OR IGNORE INTO cases VALUES (?, ?, ?, ?, ?, ?)", run,
                    RK_TEXT(note->name), RK_TEXT(note->family), RK_TEXT(note->source),
                    RK_TEXT(note->summary), RK_TEXT(note->replay));
    }
    return rk_sql_end(store);
}

bool rk_store_add_fact(rk_store *store, rk_run_key key, const char *name, const char *value) {
    rk_sql_begin(store, RK_STORE_WRITE);
    rk_sql_once(store, "INSERT OR IGNORE INTO environment VALUES (?, ?, ?, ?)",
                RK_INTEGER(key.run_id), RK_INTEGER(key.shard), RK_TEXT(name), RK_TEXT(value));
    return rk_sql_end(store);
}

// A hash of its text (FNV-1a), so that the many cells with one timeline share a row, in any
// database.
static int64_t id_of_timeline(const char *text) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3U;
    return (int64_t)(hash >> 1) | 1;
}

// NULL for NULL. The caller frees it.
static char *text_of(rk_store *store, const json_t *value) {
    return value ? rk_sql_allocated(store, json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(6)))
                 : NULL;
}

static void insert_result(rk_store *store, sqlite3_stmt *insert, rk_run_key key,
                          const rk_result *result, int64_t timeline) {
    char *finding = text_of(store, result->finding);
    char *warnings = text_of(store, json_array_size(result->warnings) ? result->warnings : NULL);
    rk_sql_bind(store, insert, RK_INTEGER(key.run_id), RK_INTEGER(key.shard),
                RK_TEXT(result->case_name), RK_TEXT(result->variant), RK_TEXT(result->topology),
                RK_TEXT(result->backend), RK_TEXT(result->device), RK_INTEGER(result->seed),
                RK_INTEGER(result->sample), RK_TEXT(result->verdict), RK_TEXT(result->reason),
                RK_TEXT(result->expected), RK_INTEGER(result->unchecked),
                RK_TEXT(rk_result_finding_kind(result)), RK_TEXT(rk_result_finding_message(result)),
                RK_TEXT(finding), RK_IF(timeline, RK_INTEGER(timeline)), RK_REAL(result->seconds),
                RK_IF(result->has_costs, RK_REAL(result->compute_seconds)),
                RK_IF(result->has_costs, RK_REAL(result->communication_seconds)),
                RK_IF(result->has_costs, RK_INTEGER(result->bytes_moved)),
                RK_TEXT(result->not_checked), RK_TEXT(result->checked), RK_TEXT(warnings),
                RK_TEXT(result->comparison), RK_INTEGER(result->shared_gpus));
    rk_sql_step(store, insert);
    free(finding);
    free(warnings);
}

bool rk_store_add_results(rk_store *store, rk_run_key key, const rk_result *results, int count) {
    rk_sql_begin(store, RK_STORE_WRITE);
    sqlite3_stmt *add_timeline =
        rk_sql_prepare(store, "INSERT OR IGNORE INTO timelines VALUES (?, ?)");
    sqlite3_stmt *add_cell = rk_sql_prepare(
        store,
        "INSERT INTO cells (run_id, shard, case_name, variant, topology, "
        "backend, device, seed, sample, verdict, "
        "reason, expected, unchecked, finding_kind, message, finding, "
        "timeline_id, seconds, compute_seconds, "
        "communication_seconds, bytes_moved, not_checked, checked, warnings, comparison, "
        "shared_gpus) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    for (const rk_result *result = results; result < results + count; result++) {
        int64_t timeline = result->timeline ? id_of_timeline(result->timeline) : 0;
        if (timeline)
            rk_sql_step(store, rk_sql_bind(store, add_timeline, RK_INTEGER(timeline),
                                           RK_TEXT(result->timeline)));
        insert_result(store, add_cell, key, result, timeline);
    }
    sqlite3_finalize(add_timeline);
    sqlite3_finalize(add_cell);
    return rk_sql_end(store);
}

bool rk_store_finish_run(rk_store *store, rk_run_key key) {
    rk_sql_begin(store, RK_STORE_WRITE);
    rk_sql_once(store,
                "UPDATE shards SET finished_at = " RK_SQL_NOW " WHERE run_id = ? AND shard = ?",
                RK_INTEGER(key.run_id), RK_INTEGER(key.shard));
    return rk_sql_end(store);
}
