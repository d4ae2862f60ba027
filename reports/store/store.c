// Opening a database: whose it is, whether it is whole, and its schema.
#include "reports/store/store.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reports/store/sql.h"

enum { APPLICATION_ID = 0x524e4b4c /* "RNKL" */, BUSY_MILLISECONDS = 60000 };

// Checking takes about a second for each 200 MB. In a larger file, damage shows where it is met.
enum { LARGEST_CHECKED_BYTES = 64 << 20 };

// clang-format off
// Version 1 has only `not_checked`, with at most one part for each of its three checks, in the order
// below. A check applied unless it has a part, or the text was cut off before its turn. The reference
// applied in part if it stopped at some step. On one rank there was nothing to check.
#define HAS_PART(start) "('; ' || ifnull(not_checked, '') GLOB '*; " start "*')"
#define IS_WHOLE "ifnull(length(CAST(not_checked AS BLOB)), 0) < 639"
#define CHECKED_IN_VERSION_1 \
    "CASE WHEN backend != 'exec' OR verdict != 'pass' OR finding_kind NOT NULL THEN NULL " \
    "WHEN topology = 'dp=1' THEN '' ELSE ltrim(" \
    "CASE WHEN NOT " HAS_PART("collectives: ") " THEN ',collectives' ELSE '' END || " \
    "CASE WHEN NOT " HAS_PART("replicas: ") " AND (" IS_WHOLE " OR " HAS_PART("reference: ") ") " \
    "     THEN ',replicas' ELSE '' END || " \
    "CASE WHEN NOT " HAS_PART("reference: ") " AND " IS_WHOLE \
    "     OR " HAS_PART("reference: from step [0-9]* on, ") " THEN ',reference' ELSE '' END, ',') END"
// clang-format on

// Entry N takes a database from version N to N + 1. A released entry never changes.
static const char *const migrations[] = {
    "CREATE TABLE runs (\n"
    "    id            INTEGER PRIMARY KEY,\n"
    "    commit_id     TEXT NOT NULL,\n"
    "    matrix        TEXT NOT NULL,\n"
    "    label         TEXT NOT NULL,\n"
    "    planned_cells INTEGER NOT NULL,\n"
    "    shard_count   INTEGER NOT NULL,\n"
    "    timeout       REAL,\n"
    "    is_rerun      INTEGER NOT NULL\n"
    ");\n"
    "CREATE TABLE shards (\n"
    "    run_id      INTEGER NOT NULL REFERENCES runs,\n"
    "    shard       INTEGER NOT NULL,\n"
    "    uid         TEXT NOT NULL UNIQUE DEFAULT (lower(hex(randomblob(16)))),\n"
    "    command     TEXT NOT NULL,\n"
    "    host        TEXT NOT NULL,\n"
    "    started_at  TEXT NOT NULL,\n"
    "    finished_at TEXT,\n"
    "    PRIMARY KEY (run_id, shard)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE environment (\n"
    "    run_id INTEGER NOT NULL REFERENCES runs,\n"
    "    shard  INTEGER NOT NULL,\n"
    "    name   TEXT NOT NULL,\n"
    "    value  TEXT NOT NULL,\n"
    "    PRIMARY KEY (run_id, shard, name)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE cases (\n"
    "    run_id  INTEGER NOT NULL REFERENCES runs,\n"
    "    name    TEXT NOT NULL,\n"
    "    family  TEXT NOT NULL,\n"
    "    source  TEXT NOT NULL,\n"
    "    summary TEXT NOT NULL,\n"
    "    replay  TEXT,\n"
    "    PRIMARY KEY (run_id, name)\n"
    ") WITHOUT ROWID;\n"
    "CREATE TABLE timelines (\n"
    "    id       INTEGER PRIMARY KEY,\n"
    "    timeline TEXT NOT NULL\n"
    ");\n"
    "CREATE TABLE cells (\n"
    "    run_id        INTEGER NOT NULL REFERENCES runs,\n"
    "    shard         INTEGER NOT NULL,\n"
    "    case_name     TEXT NOT NULL,\n"
    "    variant       TEXT NOT NULL,\n"
    "    topology      TEXT NOT NULL,\n"
    "    backend       TEXT NOT NULL,\n"
    "    device        TEXT NOT NULL,\n"
    "    seed          INTEGER NOT NULL,\n"
    "    sample        INTEGER NOT NULL,\n"
    "    verdict       TEXT NOT NULL CHECK (verdict IN ('pass', 'fail', 'skip', 'error')),\n"
    "    reason        TEXT,\n"
    "    expected      TEXT,\n"
    "    unchecked     INTEGER NOT NULL,\n"
    "    finding_kind  TEXT,\n"
    "    message       TEXT,\n"
    "    finding       TEXT,\n"
    "    timeline_id   INTEGER REFERENCES timelines,\n"
    "    seconds       REAL NOT NULL,\n"
    "    compute_seconds       REAL,\n"
    "    communication_seconds REAL,\n"
    "    bytes_moved           INTEGER,\n"
    "    not_checked           TEXT,\n"
    "    UNIQUE (run_id, case_name, variant, topology, backend, device, seed, sample),\n"
    "    FOREIGN KEY (run_id, shard) REFERENCES shards\n"
    ");\n"
    "CREATE VIEW results AS\n"
    "    SELECT run_id, case_name, variant, topology, backend, device, seed, verdict,\n"
    "           finding_kind, coalesce(reason || ': ' || message, message, reason) AS message,\n"
    "           seconds, sample\n"
    "    FROM cells;\n",

    "ALTER TABLE cells ADD COLUMN checked TEXT;\n"
    "UPDATE cells SET checked = " CHECKED_IN_VERSION_1 " WHERE backend = 'exec';\n",

    "ALTER TABLE cells ADD COLUMN warnings TEXT; ALTER TABLE cells ADD COLUMN comparison TEXT;\n",

    "ALTER TABLE cells ADD COLUMN shared_gpus INTEGER NOT NULL DEFAULT 0;\n",
};

enum { SCHEMA_VERSION = sizeof migrations / sizeof migrations[0] };

// Entry N shows a reader a file of version N as if it had today's schema. The file stays as it is,
// since it may be read-only or still in use by the release that wrote it. SQLite looks a name up
// among the temporary views first.
#define CELLS_WITH(columns) "CREATE TEMP VIEW cells AS SELECT *, " columns " FROM main.cells"
#define SINCE_VERSION_4 "0 AS shared_gpus"
#define SINCE_VERSION_3 "NULL AS warnings, NULL AS comparison, " SINCE_VERSION_4
static const char *const views_for_readers[] = {
    [1] = CELLS_WITH(CHECKED_IN_VERSION_1 " AS checked, " SINCE_VERSION_3),
    [2] = CELLS_WITH(SINCE_VERSION_3),
    [3] = CELLS_WITH(SINCE_VERSION_4),
};
_Static_assert(sizeof views_for_readers == sizeof migrations, "each earlier version needs views");

static const char foreign[] = "it belongs to another program";

// Two kinds of file that SQLite would change by opening: one of a single byte, which it takes for
// empty, and one with a write-ahead log, which it folds in.
static void look_before_opening(rk_store *store) {
    enum { WRITE_VERSION_AT = 18, WAL_VERSION = 2, APPLICATION_ID_AT = 68 };
    struct stat facts;
    if (stat(store->path, &facts) != 0)
        return;
    if (!S_ISDIR(facts.st_mode) && (!S_ISREG(facts.st_mode) || facts.st_size == 1)) {
        rk_sql_refuse(store, sqlite3_errstr(SQLITE_NOTADB));
        return;
    }
    char header[APPLICATION_ID_AT + 4] = "";
    FILE *file = fopen(store->path, "rb");
    if (file && fread(header, sizeof header, 1, file) == 1 &&
        strcmp(header, "SQLite format 3") == 0 && header[WRITE_VERSION_AT] == WAL_VERSION &&
        memcmp(header + APPLICATION_ID_AT, "RNKL", 4) != 0)
        rk_sql_refuse(store, foreign);
    if (file)
        fclose(file);
}

// SQLite makes its journal beside the file, and its own messages don't tell the two apart.
static void check_writable(rk_store *store) {
    char path[PATH_MAX];
    if (!realpath(store->path, path))
        snprintf(path, sizeof path, "%s", store->path);
    else if (access(path, W_OK) != 0)
        rk_sql_refuse(store, strerror(errno));
    if (access(dirname(path), W_OK) != 0)
        rk_sql_refuse(store, errno == EACCES ? "its folder is read-only" : strerror(errno));
}

static int64_t value_of(rk_store *store, const char *sql) {
    return rk_sql_finish(store, rk_sql_prepare(store, sql));
}

// 0 for a blank file.
static int read_version(rk_store *store) {
    int64_t application = value_of(store, "PRAGMA application_id");
    int64_t version = value_of(store, "PRAGMA user_version");
    if (application == 0 && version == 0 &&
        value_of(store, "SELECT count(*) FROM sqlite_master") == 0)
        return 0;
    if (application != APPLICATION_ID || version < 1)
        rk_sql_refuse(store, foreign);
    else if (version > SCHEMA_VERSION)
        rk_sql_refuse(store, "a later version of Rankle wrote it");
    return (int)version;
}

static void check_integrity(rk_store *store) {
    if (value_of(store, "PRAGMA page_count") * value_of(store, "PRAGMA page_size") <=
            LARGEST_CHECKED_BYTES &&
        !value_of(store, "SELECT quick_check = 'ok' FROM pragma_quick_check(1)"))
        rk_sql_refuse(store, sqlite3_errstr(SQLITE_CORRUPT));
}

// Another process may have done so meanwhile, so the version is read again under the lock.
static bool migrate(rk_store *store) {
    rk_sql_begin(store, RK_STORE_WRITE);
    for (int version = read_version(store); rk_sql_is_sound(store) && version < SCHEMA_VERSION;
         version++) {
        char stamp[96];
        snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d",
                 APPLICATION_ID, version + 1);
        rk_sql_execute(store, migrations[version]);
        rk_sql_execute(store, stamp);
    }
    return rk_sql_end(store);
}

bool rk_store_open(rk_store *store, const char *path, rk_store_access access) {
    *store = (rk_store){.path = path, .access = access};
    look_before_opening(store);
    if (access == RK_STORE_WRITE)
        check_writable(store);
    // With "./" before it, SQLite cannot take a name for a URI or for ":memory:". A reader too
    // opens it for writing if it may, in order to roll back what a killed writer left half done.
    char *file = rk_sql_allocated(store, sqlite3_mprintf("%s%s", path[0] == '/' ? "" : "./", path));
    int flags = SQLITE_OPEN_READWRITE | (access == RK_STORE_WRITE ? SQLITE_OPEN_CREATE : 0);
    bool opened = rk_sql_is_sound(store) &&
                  rk_sql_check(store, sqlite3_open_v2(file, &store->database, flags, NULL)) &&
                  rk_sql_check(store, sqlite3_busy_timeout(store->database, BUSY_MILLISECONDS));
    sqlite3_free(file);
    if (!opened)
        return false;
    rk_sql_begin(store, RK_STORE_READ);
    int version = read_version(store);
    check_integrity(store);
    if (!rk_sql_end(store))
        return false;
    if (access == RK_STORE_READ) {
        store->is_blank = version == 0;
        if (version > 0 && version < SCHEMA_VERSION)
            rk_sql_execute(store, views_for_readers[version]);
        return rk_sql_is_sound(store);
    }
    rk_sql_execute(store, "PRAGMA journal_mode = DELETE"); // in case somebody has changed it
    return rk_sql_is_sound(store) && (version == SCHEMA_VERSION || migrate(store));
}

void rk_store_close(rk_store *store) {
    sqlite3_close(store->database);
    store->database = NULL;
}
