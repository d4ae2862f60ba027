// Assertions on text, files and databases.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

// The text has each of the parts, in this order.
#define assert_mentions(text, ...)                                                                 \
    assert_true(rk_test_mentions(text, (const char *const[]){__VA_ARGS__, NULL}))
bool rk_test_mentions(const char *text, const char *const *parts);

int rk_test_occurrences(const char *text, const char *part);

void rk_test_write_file(const char *path, const void *bytes, size_t size);

// A hash of a file's bytes.
uint64_t rk_test_file_digest(const char *path);

// Folds bytes into a running hash.
void rk_test_digest(uint64_t *digest, const void *bytes, size_t size);

// A line a row, with "|" between columns and "NULL" for none.
typedef struct {
    char text[4096];
} rk_test_rows;

// Runs the statements, and creates the database if there is none.
rk_test_rows rk_test_query(const char *path, const char *sql);
#define assert_rows(path, sql, rows) assert_string_equal(rk_test_query(path, sql).text, rows)
