#include "reports/store.h"

#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { APPLICATION_ID = 0x524e4b4c /* "RNKL" */, BUSY_MILLISECONDS = 60000 };

// Entry N takes a database from version N to N + 1. A released entry never changes.
static const char *const migrations[] = {
    "CREATE TABLE runs (\n"
    "    id            INTEGER PRIMARY KEY,\n"
    "    uid           TEXT NOT NULL UNIQUE DEFAULT (lower(hex(randomblob(16)))),\n"
    "    started_at    TEXT NOT NULL,\n"
    "    finished_at   TEXT,\n"
    "    command       TEXT NOT NULL,\n"
    "    commit_id     TEXT NOT NULL,\n"
    "    host          TEXT NOT NULL,\n"
    "    planned_cells INTEGER NOT NULL\n"
    ");\n"
    "CREATE TABLE environment (\n"
    "    run_id INTEGER NOT NULL REFERENCES runs,\n"
    "    name   TEXT NOT NULL,\n"
    "    value  TEXT NOT NULL,\n"
    "    PRIMARY KEY (run_id, name)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE cells (\n"
    "    run_id        INTEGER NOT NULL REFERENCES runs,\n"
    "    case_name     TEXT NOT NULL,\n"
    "    variant       TEXT NOT NULL,\n"
    "    topology      TEXT NOT NULL,\n"
    "    backend       TEXT NOT NULL,\n"
    "    device        TEXT NOT NULL,\n"
    "    seed          INTEGER NOT NULL,\n"
    "    sample        INTEGER NOT NULL DEFAULT 1,\n"
    "    verdict       TEXT NOT NULL CHECK (verdict IN ('pass', 'fail', 'skip', 'error')),\n"
    "    reason        TEXT,\n"
    "    expected      TEXT,\n"
    "    unchecked     INTEGER NOT NULL,\n"
    "    finding_kind  TEXT,\n"
    "    message       TEXT,\n"
    "    finding       TEXT,\n"
    "    seconds       REAL NOT NULL,\n"
    "    compute_seconds       REAL,\n"
    "    communication_seconds REAL,\n"
    "    bytes_moved           INTEGER,\n"
    "    UNIQUE (run_id, case_name, variant, topology, backend, device, seed, sample)\n"
    ");\n"
    "CREATE VIEW results AS\n"
    "    SELECT run_id, case_name, variant, topology, backend, device, seed, verdict,\n"
    "           finding_kind, coalesce(reason || ': ' || message, message, reason) AS message,\n"
    "           seconds, sample\n"
    "    FROM cells;\n",
};

enum { SCHEMA_VERSION = sizeof migrations / sizeof migrations[0] };

#define NOW "strftime('%Y-%m-%dT%H:%M:%fZ')"

static bool refuse(rk_store *store, const char *cause) {
    snprintf(store->problem, sizeof store->problem, "cannot write to the database %s: %s",
             store->path, cause);
    return false;
}

static bool succeeded(rk_store *store, int code) {
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW)
        return true;
    int system_cause =
        code == SQLITE_CANTOPEN || code == SQLITE_IOERR ? sqlite3_system_errno(store->database) : 0;
    return refuse(store, system_cause ? strerror(system_cause) : sqlite3_errmsg(store->database));
}

static bool execute(rk_store *store, const char *sql) {
    return succeeded(store, sqlite3_exec(store->database, sql, NULL, NULL, NULL));
}

static bool prepare(rk_store *store, const char *sql, sqlite3_stmt **statement) {
    return succeeded(store, sqlite3_prepare_v2(store->database, sql, -1, statement, NULL));
}

// Binds texts from parameter 1 on, and runs the statement. NULL is bound as NULL.
static bool run_with_texts(rk_store *store, sqlite3_stmt *statement, const char *const *texts,
                           int count) {
    for (int i = 0; i < count; i++)
        if (!succeeded(store, sqlite3_bind_text(statement, i + 1, texts[i], -1, SQLITE_STATIC)))
            return false;
    bool done = succeeded(store, sqlite3_step(statement));
    sqlite3_reset(statement);
    return done;
}

#define RUN_WITH_TEXTS(store, statement, ...)                                                      \
    run_with_texts(store, statement, (const char *const[]){__VA_ARGS__},                           \
                   sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))

// IMMEDIATE, because a read that turns into a write does not wait for a busy database.
static bool begin(rk_store *store) {
    return execute(store, "BEGIN IMMEDIATE");
}

static bool end(rk_store *store, bool keep) {
    if (keep && execute(store, "COMMIT"))
        return true;
    sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

static bool read_version(rk_store *store, int *version) {
    sqlite3_stmt *query = NULL;
    bool read = prepare(store,
                        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
                        "FROM pragma_application_id, pragma_user_version",
                        &query) &&
                succeeded(store, sqlite3_step(query));
    int application = read ? sqlite3_column_int(query, 0) : 0;
    *version = read ? sqlite3_column_int(query, 1) : 0;
    bool blank = read && application == 0 && *version == 0 && sqlite3_column_int(query, 2) == 0;
    sqlite3_finalize(query);
    if (!read || blank)
        return read;
    if (application != APPLICATION_ID || *version < 1)
        return refuse(store, "it belongs to another program");
    return *version <= SCHEMA_VERSION || refuse(store, "a later version of Rankle wrote it");
}

static bool migrate(rk_store *store) {
    int version = 0;
    if (!read_version(store, &version))
        return false;
    if (version == SCHEMA_VERSION)
        return true;
    for (; version < SCHEMA_VERSION; version++)
        if (!execute(store, migrations[version]))
            return false;
    char stamp[96];
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d",
             APPLICATION_ID, SCHEMA_VERSION);
    return execute(store, stamp);
}

bool rk_store_open(rk_store *store, const char *path) {
    *store = (rk_store){.path = path};
    struct stat facts; // SQLite takes a file of one byte for an empty one, and writes over it
    if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size == 1)
        return refuse(store, sqlite3_errstr(SQLITE_NOTADB));
    // With "./" before it, SQLite cannot take a name for a URI or for ":memory:".
    char *file = sqlite3_mprintf("%s%s", path[0] == '/' ? "" : "./", path);
    int code = file ? sqlite3_open(file, &store->database) : SQLITE_NOMEM;
    sqlite3_free(file);
    return succeeded(store, code) &&
           succeeded(store, sqlite3_busy_timeout(store->database, BUSY_MILLISECONDS)) &&
           begin(store) && end(store, migrate(store));
}

void rk_store_close(rk_store *store) {
    sqlite3_close(store->database);
    store->database = NULL;
}

static bool insert_run(rk_store *store, const rk_run_header *header, int64_t *run_id) {
    sqlite3_stmt *insert = NULL;
    bool done = prepare(store,
                        "INSERT INTO runs (command, commit_id, host, planned_cells, started_at) "
                        "VALUES (?, ?, ?, ?, " NOW ")",
                        &insert) &&
                succeeded(store, sqlite3_bind_int64(insert, 4, header->planned_cells)) &&
                RUN_WITH_TEXTS(store, insert, header->command, header->commit, header->host);
    sqlite3_finalize(insert);
    *run_id = sqlite3_last_insert_rowid(store->database);
    return done;
}

static bool insert_facts(rk_store *store, const rk_run_header *header, int64_t run_id) {
    sqlite3_stmt *insert = NULL;
    bool done =
        prepare(store, "INSERT INTO environment (name, value, run_id) VALUES (?, ?, ?)", &insert) &&
        succeeded(store, sqlite3_bind_int64(insert, 3, run_id));
    for (int i = 0; done && i < header->fact_count; i++)
        done = RUN_WITH_TEXTS(store, insert, header->facts[i].name, header->facts[i].value);
    sqlite3_finalize(insert);
    return done;
}

bool rk_store_begin_run(rk_store *store, const rk_run_header *header, int64_t *run_id) {
    return begin(store) &&
           end(store, insert_run(store, header, run_id) && insert_facts(store, header, *run_id));
}

// A statement's parameters keep their values from one row to the next, so NULL has to be bound.
static bool bind_costs(rk_store *store, sqlite3_stmt *insert, int first, const rk_result *result) {
    if (!result->has_costs)
        return succeeded(store, sqlite3_bind_null(insert, first)) &&
               succeeded(store, sqlite3_bind_null(insert, first + 1)) &&
               succeeded(store, sqlite3_bind_null(insert, first + 2));
    return succeeded(store, sqlite3_bind_double(insert, first, result->compute_seconds)) &&
           succeeded(store,
                     sqlite3_bind_double(insert, first + 1, result->communication_seconds)) &&
           succeeded(store, sqlite3_bind_int64(insert, first + 2, result->bytes_moved));
}

static bool insert_result(rk_store *store, sqlite3_stmt *insert, const rk_result *result) {
    char *finding =
        result->finding ? json_dumps(result->finding, JSON_COMPACT | JSON_REAL_PRECISION(6)) : NULL;
    bool done = succeeded(store, sqlite3_bind_int64(insert, 12, result->seed)) &&
                succeeded(store, sqlite3_bind_double(insert, 13, result->seconds)) &&
                succeeded(store, sqlite3_bind_int(insert, 15, result->unchecked)) &&
                bind_costs(store, insert, 16, result) &&
                RUN_WITH_TEXTS(store, insert, result->case_name, result->variant, result->topology,
                               result->backend, result->device, result->verdict, result->reason,
                               result->expected, rk_result_finding_kind(result),
                               rk_result_finding_message(result), finding);
    free(finding);
    return done;
}

bool rk_store_add_results(rk_store *store, int64_t run_id, const rk_result *results, int count) {
    if (!begin(store))
        return false;
    sqlite3_stmt *insert = NULL;
    bool done =
        prepare(
            store,
            "INSERT INTO cells (case_name, variant, topology, backend, device, verdict, reason, "
            "expected, finding_kind, message, finding, seed, seconds, run_id, unchecked, "
            "compute_seconds, communication_seconds, bytes_moved) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            &insert) &&
        succeeded(store, sqlite3_bind_int64(insert, 14, run_id));
    for (int i = 0; done && i < count; i++)
        done = insert_result(store, insert, &results[i]);
    sqlite3_finalize(insert);
    return end(store, done);
}

bool rk_store_finish_run(rk_store *store, int64_t run_id) {
    sqlite3_stmt *update = NULL;
    bool done = prepare(store, "UPDATE runs SET finished_at = " NOW " WHERE id = ?", &update) &&
                succeeded(store, sqlite3_bind_int64(update, 1, run_id)) &&
                succeeded(store, sqlite3_step(update));
    sqlite3_finalize(update);
    return done;
}
