// A database of each released version opens whole. Beside each lies its `results` view as it was
// written. Neither file ever changes.
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <linux/capability.h>

#include "harness/tests/program.h"
#include "reports/tests/command_runs.h"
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

// Every row of every table, in each column that the fixture has.
static void assert_has_every_row(const char *database, int version) {
    rk_label fixture = rk_label_of("reports/tests/fixtures/version-%d.db", version);
    rk_test_rows tables = rk_test_query(
        fixture.text,
        "SELECT t.name || ' ' || group_concat(c.name) FROM sqlite_master t,"
        " pragma_table_info(t.name) c WHERE t.type IN ('table', 'view') GROUP BY t.name");
    assert_mentions(tables.text, "cases ", "cells ", "environment ", "results ", "runs ", "shards ",
                    "timelines ");
    for (char *rest = tables.text, *columns = NULL; (columns = strsep(&rest, "\n"));) {
        const char *table = strsep(&columns, " ");
        char query[2048];
        snprintf(query, sizeof query,
                 "ATTACH '%s' AS old; SELECT %s FROM old.%s EXCEPT SELECT %s FROM main.%s",
                 fixture.text, columns, table, columns, table);
        assert_rows(database, query, "");
    }
}

static void copy_fixture(void **state, int version) {
    size_t size = 0;
    char *bytes =
        contents_of(rk_label_of("reports/tests/fixtures/version-%d.db", version).text, &size);
    rk_test_write_file(FOLDERS_DATABASE, bytes, size);
    free(bytes);
}

static void every_version_opens_whole_and_takes_new_runs(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "run", "chatters", "--db=new.db");
    int newest = (int)strtol(
        rk_test_query(rk_test_path(state, "new.db").text, "PRAGMA user_version").text, NULL, 10);
    assert_true(newest >= 1);
    for (int version = 1; version <= newest; version++) {
        copy_fixture(state, version);
        uint64_t as_written = rk_test_file_digest(FOLDERS_DATABASE);
        TROUBLES_IN_FOLDER(1, "report", "--run=2", "--baseline=1");
        assert_mentions(process.out, "Run 2 has regressed against run 1",
                        "3 newly failing, 1 flaky, 4 missing");
        TROUBLES_IN_FOLDER(0, "report", "--run=1", "--format=html");
        assert_mentions(process.out, "\"is_cycle\":true");
        assert_has_the_results(FOLDERS_DATABASE, version);

        remove(rk_test_path(state, "copy.db").text);
        TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "--db=copy.db");
        assert_has_the_results(rk_test_path(state, "copy.db").text, version);
        assert_has_every_row(rk_test_path(state, "copy.db").text, version);
        assert_int_equal(rk_test_file_digest(FOLDERS_DATABASE), as_written);

        rk_test_rows next =
            rk_test_query(FOLDERS_DATABASE, "SELECT 'stored as run ' || (max(id) + 1) FROM runs");
        TROUBLES_IN_FOLDER(0, "run", "chatters");
        assert_mentions(process.out, next.text);
        assert_rows(FOLDERS_DATABASE, "PRAGMA user_version", rk_label_of("%d", newest).text);
        rk_test_query(FOLDERS_DATABASE,
                      "DELETE FROM cells WHERE run_id = (SELECT max(id) FROM runs)");
        assert_has_the_results(FOLDERS_DATABASE, version);
        assert_has_every_row(FOLDERS_DATABASE, version);
    }
}

// Run 5, with command cells as version 1 has them.
static void add_commands_of_version_1(void **state) {
    copy_fixture(state, 1);
    rk_test_query(
        FOLDERS_DATABASE,
        "WITH own(name, topology, verdict, kind, not_checked) AS (VALUES"
        " ('a', 'dp=2', 'pass', NULL, NULL),"
        " ('b', 'dp=2', 'pass', NULL, 'reference: it has dropout; replicas are fine'),"
        " ('c', 'dp=2', 'pass', NULL, 'replicas: off; reference: from step 12 on, rows differ'),"
        " ('d', 'dp=2', 'pass', NULL, 'collectives: no job; replicas: no job; reference: no job'),"
        " ('e', 'dp=2', 'pass', NULL, 'collectives: not like reference: this'),"
        " ('f', 'dp=1', 'pass', NULL, 'replicas: one rank; reference: one rank'),"
        " ('g', 'dp=2', 'pass', NULL, 'collectives: ' || printf('%626s', 'cut of')),"
        " ('h', 'dp=2', 'pass', 'deadlock', NULL),"
        " ('i', 'dp=2', 'skip', NULL, NULL)) "
        "INSERT INTO cells (run_id, shard, case_name, variant, topology, backend, device, seed,"
        "                   sample, verdict, unchecked, finding_kind, seconds, not_checked) "
        "SELECT 5, 1, name, 'fixed', topology, 'exec', 'own', 0, 1, verdict, 0, kind, 1, "
        "not_checked "
        "FROM own;"
        "INSERT INTO runs VALUES (5, 'abc', 'one', '', 9, 1, NULL, 0);"
        "INSERT INTO shards VALUES (5, 1, 'x', 'rankle run', 'here', '2027-01-01', '2027-01-01')");
}

static void assert_has_the_checks(const char *database) {
    assert_rows(
        database, "SELECT case_name, checked FROM cells WHERE backend = 'exec' ORDER BY 1",
        "a|collectives,replicas,reference\nb|collectives,replicas\nc|collectives,reference\n"
        "d|\ne|replicas,reference\nf|\ng|\nh|NULL\ni|NULL");
    assert_rows(database, "SELECT count(checked) FROM cells WHERE backend != 'exec'", "0");
}

static void the_checks_of_version_1_follow_from_its_reasons(void **state) {
    add_commands_of_version_1(state);
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "--db=copy.db");
    assert_has_the_checks(rk_test_path(state, "copy.db").text);
    assert_rows(FOLDERS_DATABASE, "PRAGMA user_version", "1");
    TROUBLES_IN_FOLDER(0, "run", "chatters");
    assert_has_the_checks(FOLDERS_DATABASE);

    // Of these two, only the first has lost a check.
    rk_result results[] = {rk_test_command_cell("a", "replicas,reference", "collectives: off"),
                           rk_test_command_cell("f", "", "collectives: one rank")};
    results[1].topology = "dp=1";
    rk_test_store_run(FOLDERS_DATABASE, results, 2, NULL);
    TROUBLES_IN_FOLDER(1, "report", "--run=7", "--baseline=5");
    assert_mentions(process.out, "No longer checked (1)\n  a fixed");
}

// Without this, root may write anywhere. It changes nothing for anyone else.
static void obey_permissions(void) {
    prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
}

static void version_1_is_read_where_nothing_can_be_written(void **state) {
    add_commands_of_version_1(state);
    assert_true(chmod(FOLDERS_DATABASE, 0444) == 0 && chmod(*state, 0555) == 0);
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("report", "--run=5"), .folder = *state,
                                  .prepare = obey_permissions});
    assert_int_equal(chmod(*state, 0700), 0);
    assert_mentions(process.out, "3 cells passed although no check applied", "c fixed dp=2\n",
                    "collectives, reference (in part)\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_version_opens_whole_and_takes_new_runs),
        FOLDER_TEST(the_checks_of_version_1_follow_from_its_reasons),
        FOLDER_TEST(version_1_is_read_where_nothing_can_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
