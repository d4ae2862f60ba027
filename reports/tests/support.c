#include "reports/tests/support.h"

#include <sqlite3.h>
#include <stdio.h>
#include <string.h>

bool rk_test_mentions(const char *text, const char *const *parts) {
    for (const char *rest = text; *parts; rest += strlen(*parts++)) {
        rest = strstr(rest, *parts);
        if (!rest) {
            fprintf(stderr, "'%s' is missing, or out of order, in:\n%s\n", *parts, text);
            return false;
        }
    }
    return true;
}

int rk_test_occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

void rk_test_write_file(const char *path, const void *bytes, size_t size) {
    FILE *stream = fopen(path, "wb");
    bool written = stream && fwrite(bytes, 1, size, stream) == size;
    assert_true(stream && fclose(stream) == 0 && written);
}

void rk_test_digest(uint64_t *digest, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        *digest = (*digest + ((const unsigned char *)bytes)[i] + 1) * 0x100000001b3U;
}

uint64_t rk_test_file_digest(const char *path) {
    uint64_t digest = 0;
    FILE *stream = fopen(path, "rb");
    for (int byte = 0; stream && (byte = fgetc(stream)) != EOF;)
        rk_test_digest(&digest, &byte, sizeof byte);
    assert_true(stream && fclose(stream) == 0);
    return digest;
}

static int append_row(void *user, int count, char **values, char **names) {
    (void)names;
    rk_test_rows *rows = user;
    for (int i = 0; i < count; i++) {
        size_t length = strlen(rows->text);
        const char *separator = i ? "|" : length ? "\n" : "";
        snprintf(rows->text + length, sizeof rows->text - length, "%s%s", separator,
                 values[i] ? values[i] : "NULL");
    }
    return 0;
}

rk_test_rows rk_test_query(const char *path, const char *sql) {
    rk_test_rows rows = {""};
    sqlite3 *database = NULL;
    if (sqlite3_open(path, &database) != SQLITE_OK ||
        sqlite3_busy_timeout(database, 60000) != SQLITE_OK ||
        sqlite3_exec(database, sql, append_row, &rows, NULL) != SQLITE_OK)
        fail_msg("%s: %s", sql, sqlite3_errmsg(database));
    sqlite3_close(database);
    return rows;
}
