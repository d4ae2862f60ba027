// The SQLite store; docs/database.md describes the schema. Each write is one transaction, in the
// rollback journal, and waits its turn if another process is writing.
#pragma once

#include <stdbool.h>

typedef enum { RK_STORE_READ, RK_STORE_WRITE } rk_store_access;

typedef struct {
    struct sqlite3 *database;
    const char *path; // borrowed
    rk_store_access access;
    bool is_blank;     // an empty file, which only a reader leaves so
    char problem[512]; // why the last call returned false; it names the file
} rk_store;

// For writing, it creates the file if there is none, and migrates one of an earlier version. For
// reading, it does neither. A file that is not Rankle's, is corrupt, or is
// from a later version is refused and left as it was. Close the store whether or not this succeeds.
bool rk_store_open(rk_store *store, const char *path, rk_store_access access);
void rk_store_close(rk_store *store);
