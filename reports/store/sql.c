#include "reports/store/sql.h"

#include <stdio.h>
#include <string.h>

bool rk_sql_refuse(rk_store *store, const char *cause) {
    if (rk_sql_is_sound(store))
        snprintf(store->problem, sizeof store->problem, "cannot %s the database %s: %s",
                 store->access == RK_STORE_WRITE ? "write to" : "read", store->path, cause);
    return false;
}

bool rk_sql_check(rk_store *store, int code) {
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW)
        return true;
    int system_cause =
        code == SQLITE_CANTOPEN || code == SQLITE_IOERR ? sqlite3_system_errno(store->database) : 0;
    return rk_sql_refuse(store,
                         system_cause ? strerror(system_cause) : sqlite3_errmsg(store->database));
}

void rk_sql_execute(rk_store *store, const char *sql) {
    if (rk_sql_is_sound(store))
        rk_sql_check(store, sqlite3_exec(store->database, sql, NULL, NULL, NULL));
}

// IMMEDIATE, because a read that turns into a write does not wait for a busy database.
void rk_sql_begin(rk_store *store, rk_store_access access) {
    store->problem[0] = '\0';
    rk_sql_execute(store, access == RK_STORE_WRITE ? "BEGIN IMMEDIATE" : "BEGIN");
}

bool rk_sql_end(rk_store *store) {
    rk_sql_execute(store, "COMMIT");
    if (!rk_sql_is_sound(store))
        sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    return rk_sql_is_sound(store);
}

sqlite3_stmt *rk_sql_prepare(rk_store *store, const char *sql) {
    sqlite3_stmt *statement = NULL;
    if (rk_sql_is_sound(store))
        rk_sql_check(store, sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL));
    return statement;
}

static int bind(sqlite3_stmt *statement, int place, const rk_sql_value *value) {
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, place, value->integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, place, value->real);
    default:
        return sqlite3_bind_text(statement, place, value->text, -1, SQLITE_STATIC);
    }
}

sqlite3_stmt *rk_sql_bind_all(rk_store *store, sqlite3_stmt *statement, const rk_sql_value *values,
                              int count) {
    sqlite3_reset(statement);
    for (int i = 0; i < count && rk_sql_is_sound(store); i++)
        rk_sql_check(store, bind(statement, i + 1, &values[i]));
    return statement;
}

bool rk_sql_step(rk_store *store, sqlite3_stmt *statement) {
    int code = rk_sql_is_sound(store) ? sqlite3_step(statement) : SQLITE_DONE;
    return rk_sql_check(store, code) && code == SQLITE_ROW;
}

int64_t rk_sql_finish(rk_store *store, sqlite3_stmt *statement) {
    int64_t value = rk_sql_step(store, statement) ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return value;
}

const char *rk_sql_text(sqlite3_stmt *statement, int column) {
    const unsigned char *text = sqlite3_column_text(statement, column);
    return text ? (const char *)text : "";
}

void *rk_sql_allocated(rk_store *store, void *memory) {
    if (!memory)
        rk_sql_refuse(store, "out of memory");
    return memory;
}
