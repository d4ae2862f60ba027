// Statements on a store. The first failure stays in its `problem` until the next transaction
// begins, and meanwhile these do nothing. So a transaction is checked once, at its end.
#pragma once

#include <sqlite3.h>
#include <stdint.h>

#include "reports/store/store.h"

#define RK_SQL_NOW "strftime('%Y-%m-%dT%H:%M:%fZ')"

static inline bool rk_sql_is_sound(const rk_store *store) {
    return store->problem[0] == '\0';
}

// Returns false.
bool rk_sql_refuse(rk_store *store, const char *cause);
bool rk_sql_check(rk_store *store, int code);

// The end commits, or after a failure rolls back and returns false.
void rk_sql_begin(rk_store *store, rk_store_access access);
bool rk_sql_end(rk_store *store);

void rk_sql_execute(rk_store *store, const char *sql);

// NULL after a failure. The caller finalizes it.
sqlite3_stmt *rk_sql_prepare(rk_store *store, const char *sql);

typedef struct {
    int type; // SQLite's; 0 is NULL
    int64_t integer;
    double real;
    const char *text; // borrowed until the statement is bound again; NULL is NULL
} rk_sql_value;

#define RK_INTEGER(value) ((rk_sql_value){.type = SQLITE_INTEGER, .integer = (value)})
#define RK_REAL(value) ((rk_sql_value){.type = SQLITE_FLOAT, .real = (value)})
#define RK_TEXT(value) ((rk_sql_value){.type = SQLITE_TEXT, .text = (value)})
#define RK_IF(condition, value) ((condition) ? (value) : (rk_sql_value){0})
#define RK_VALUE_LIST(...)                                                                         \
    (const rk_sql_value[]){__VA_ARGS__},                                                           \
        sizeof((rk_sql_value[]){__VA_ARGS__}) / sizeof(rk_sql_value)

// Starts the statement afresh with these parameters, and returns it.
#define rk_sql_bind(store, statement, ...)                                                         \
    rk_sql_bind_all(store, statement, RK_VALUE_LIST(__VA_ARGS__))
sqlite3_stmt *rk_sql_bind_all(rk_store *store, sqlite3_stmt *statement, const rk_sql_value *values,
                              int count);

// Runs it up to its next row. False if there is none.
bool rk_sql_step(rk_store *store, sqlite3_stmt *statement);

// Prepares and binds.
#define rk_sql_query(store, sql, ...) rk_sql_bind(store, rk_sql_prepare(store, sql), __VA_ARGS__)

// Runs a statement once, and gives the first column of its first row, or 0.
#define rk_sql_once(store, sql, ...) rk_sql_finish(store, rk_sql_query(store, sql, __VA_ARGS__))
int64_t rk_sql_finish(rk_store *store, sqlite3_stmt *statement);

// "" for NULL. It lasts until the next step.
const char *rk_sql_text(sqlite3_stmt *statement, int column);

// Passes on the result of an allocation, failing if there was none.
void *rk_sql_allocated(rk_store *store, void *memory);
