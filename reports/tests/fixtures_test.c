// A database of each released version opens whole. Beside each lies its `results` view as it was
// written. Neither file ever changes.
#include <stdlib.h>
#include <string.h>

#include "harness/tests/program.h"
#include "runtime/base/file.h"

static char *contents_of(const char *path, size_t *size) {
    char *bytes = NULL;
    rk_error error;
    if (rk_file_read(path, INT32_MAX, &bytes, size, &error) != RK_OK)
        fail_msg("%s", error.message);
    return bytes;
}

static void assert_has_the_results(const char *database, int version) {
    size_t size = 0;
    char *written =
        contents_of(rk_label_of("reports/tests/fixtures/version-%d.txt", version).text, &size);
    int row = 0;
    for (const char *line = written, *end = NULL; (end = memchr(line, '\n', written + size - line));
         line = end + 1) {
        rk_test_rows found = rk_test_query(
            database,
            rk_label_of("SELECT * FROM results ORDER BY 1, 2, 3, 4, 5, 6, 7, 12 LIMIT 1 OFFSET %d",
                        row++)
                .text);
        assert_int_equal(strlen(found.text), end - line);
        assert_memory_equal(found.text, line, end - line);
    }
    assert_true(row > 0);
    assert_rows(database, "SELECT count(*) FROM results", rk_label_of("%d", row).text);
    free(written);
}

static void every_version_opens_whole_and_takes_new_runs(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "run", "chatters", "--db=new.db");
    int newest = (int)strtol(
        rk_test_query(rk_test_path(state, "new.db").text, "PRAGMA user_version").text, NULL, 10);
    assert_true(newest >= 1);
    for (int version = 1; version <= newest; version++) {
        size_t size = 0;
        char *bytes =
            contents_of(rk_label_of("reports/tests/fixtures/version-%d.db", version).text, &size);
        rk_test_write_file(FOLDERS_DATABASE, bytes, size);
        free(bytes);
        TROUBLES_IN_FOLDER(1, "report", "--run=2", "--baseline=1");
        assert_mentions(process.out, "Run 2 has regressed against run 1",
                        "3 newly failing, 1 flaky, 4 missing");
        TROUBLES_IN_FOLDER(0, "report", "--run=1", "--format=html");
        assert_mentions(process.out, "\"is_cycle\":true");
        assert_has_the_results(FOLDERS_DATABASE, version);

        remove(rk_test_path(state, "copy.db").text);
        TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "--db=copy.db");
        assert_has_the_results(rk_test_path(state, "copy.db").text, version);
        TROUBLES_IN_FOLDER(0, "run", "chatters");
        assert_mentions(process.out, "stored as run 5");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(every_version_opens_whole_and_takes_new_runs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
