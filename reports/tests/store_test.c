#include "reports/store/write.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reports/tests/support.h"
#include "runtime/base/file.h"
#include "runtime/base/tests/folder.h"

static const rk_fact facts[] = {{.name = "blas", .value = "0.3"}, {.name = "cores", .value = "2"}};
static const rk_run_header header = {"rankle run",   "abc123",       "laptop", "m", 7, 1, 1,
                                     .facts = facts, .fact_count = 2};

static rk_result cell_on_seed(int64_t seed) {
    return (rk_result){"it's", "fixed", "dp=2",          "sim",      "cpu",
                       seed,   "pass",  .seconds = 0.25, .sample = 1};
}

static int64_t store_a_run(const char *path, const rk_result *results, int count, bool finishes) {
    rk_store store;
    rk_run_key run = {0};
    assert_true(rk_store_open(&store, path, RK_STORE_WRITE));
    assert_true(rk_store_begin_run(&store, &header, &run));
    assert_true(rk_store_add_results(&store, run, results, count));
    assert_true(!finishes || rk_store_finish_run(&store, run));
    rk_store_close(&store);
    return run.run_id;
}

static void the_results_view_has_a_row_for_each_cell(void **state) {
    rk_label path = rk_test_path(state, "a.db");
    rk_result results[] = {cell_on_seed(0), cell_on_seed(1), cell_on_seed(9007199254740991)};
    results[1].variant = "faulty";
    results[1].expected = "leak";
    results[1].finding = json_pack("{s:s, s:s, s:i}", "kind", "leak", "message", "grew", "step", 1);
    results[2].verdict = "skip";
    results[2].reason = "too small";
    store_a_run(path.text, results, 3, true);
    json_decref(results[1].finding);

    assert_rows(path.text, "SELECT group_concat(name, ' ') FROM pragma_table_info('results')",
                "run_id case_name variant topology backend device seed verdict finding_kind "
                "message seconds sample");
    assert_rows(path.text, "SELECT * FROM results ORDER BY seed",
                "1|it's|fixed|dp=2|sim|cpu|0|pass|NULL|NULL|0.25|1\n"
                "1|it's|faulty|dp=2|sim|cpu|1|pass|leak|grew|0.25|1\n"
                "1|it's|fixed|dp=2|sim|cpu|9007199254740991|skip|NULL|too small|0.25|1");
    assert_rows(path.text,
                "SELECT expected, json_extract(finding, '$.step') FROM cells WHERE seed = 1",
                "leak|1");
    assert_rows(path.text, "PRAGMA user_version", "4");
}

static void runs_count_from_one_and_keep_their_environment(void **state) {
    rk_label path = rk_test_path(state, "a.db");
    rk_result result = cell_on_seed(0);
    assert_int_equal(store_a_run(path.text, &result, 1, true), 1);
    assert_int_equal(store_a_run(path.text, &result, 1, false), 2);
    assert_rows(path.text,
                "SELECT id, command, commit_id, host, planned_cells, datetime(started_at) NOT NULL,"
                " datetime(finished_at) NOT NULL FROM runs JOIN shards ON run_id = id ORDER BY id",
                "1|rankle run|abc123|laptop|7|1|1\n2|rankle run|abc123|laptop|7|1|0");
    assert_rows(path.text, "SELECT run_id, name, value FROM environment ORDER BY run_id, name",
                "1|blas|0.3\n1|cores|2\n2|blas|0.3\n2|cores|2");
    assert_rows(path.text, "SELECT run_id FROM results ORDER BY run_id", "1\n2");
    assert_int_equal(rk_test_files_in(state), 1);
}

static void a_batch_is_stored_whole_or_not_at_all(void **state) {
    rk_label path = rk_test_path(state, "a.db");
    rk_result results[] = {cell_on_seed(0), cell_on_seed(1), cell_on_seed(0)};
    rk_store store;
    rk_run_key run = {0};
    assert_true(rk_store_open(&store, path.text, RK_STORE_WRITE) &&
                rk_store_begin_run(&store, &header, &run));
    assert_false(rk_store_add_results(&store, run, results, 3));
    assert_mentions(store.problem, path.text, "UNIQUE");
    assert_rows(path.text, "SELECT count(*) FROM results", "0");
    assert_true(rk_store_add_results(&store, run, results, 2));
    assert_rows(path.text, "SELECT count(*) FROM results", "2");
    rk_store_close(&store);
}

static rk_store try_to_begin_a_run(const char *path) {
    rk_store store;
    rk_run_key run = {0};
    if (rk_store_open(&store, path, RK_STORE_WRITE))
        rk_store_begin_run(&store, &header, &run);
    rk_store_close(&store);
    return store;
}

static void assert_refused_and_unchanged(const char *path, const char *cause) {
    uint64_t before = rk_test_file_digest(path);
    assert_mentions(try_to_begin_a_run(path).problem, path, cause);
    assert_int_equal(rk_test_file_digest(path), before);
}

static void a_foreign_or_newer_database_is_refused(void **state) {
    rk_label path = rk_test_path(state, "foreign.db");
    rk_test_query(path.text, "CREATE TABLE recipes (name)");
    assert_refused_and_unchanged(path.text, "another program");
    rk_test_query(path.text, "PRAGMA user_version = 1");
    assert_refused_and_unchanged(path.text, "another program");

    path = rk_test_path(state, "newer.db");
    store_a_run(path.text, NULL, 0, true);
    rk_test_query(path.text, "PRAGMA user_version = 1000");
    assert_refused_and_unchanged(path.text, "later version");
}

static void a_corrupt_database_is_refused(void **state) {
    const char notes[] = "These are somebody's notes.\n";
    rk_label path = rk_test_path(state, "notes.txt");
    for (size_t size = 1; size < sizeof notes; size += 13) {
        rk_test_write_file(path.text, notes, size);
        assert_refused_and_unchanged(path.text, "not a database");
    }
    path = rk_test_path(state, "cut.db");
    store_a_run(path.text, NULL, 0, true);
    assert_int_equal(truncate(path.text, 6000), 0);
    assert_refused_and_unchanged(path.text, "malformed");
}

// Each page in turn, so also those that adding a run would never touch.
static void damage_anywhere_is_refused(void **state) {
    enum { PAGE = 4096, CELLS = 200 };
    rk_label path = rk_test_path(state, "a.db");
    rk_result results[CELLS];
    for (int i = 0; i < CELLS; i++)
        results[i] = cell_on_seed(i);
    store_a_run(path.text, results, CELLS, true);
    char *bytes = NULL;
    size_t size = 0;
    rk_error error;
    assert_int_equal(rk_file_read(path.text, INT32_MAX, &bytes, &size, &error), RK_OK);
    for (size_t page = PAGE; page < size; page += PAGE) {
        char saved[PAGE];
        memcpy(saved, bytes + page, PAGE);
        memset(bytes + page, 0x5a, PAGE);
        rk_test_write_file(path.text, bytes, size);
        assert_refused_and_unchanged(path.text, "malformed");
        memcpy(bytes + page, saved, PAGE);
    }
    free(bytes);
}

static void a_write_ahead_log_is_left_alone_if_foreign_and_given_up_if_ours(void **state) {
    rk_label path = rk_test_path(state, "foreign.db");
    rk_test_query(path.text, "PRAGMA journal_mode = WAL; CREATE TABLE recipes (name)");
    assert_refused_and_unchanged(path.text, "another program");
    path = rk_test_path(state, "a.db");
    store_a_run(path.text, NULL, 0, true);
    rk_test_query(path.text, "PRAGMA journal_mode = WAL");
    store_a_run(path.text, NULL, 0, true);
    assert_rows(path.text, "PRAGMA journal_mode", "delete");
}

static void an_empty_file_becomes_a_database(void **state) {
    rk_label path = rk_test_path(state, "a.db");
    rk_test_write_file(path.text, "", 0);
    assert_int_equal(store_a_run(path.text, NULL, 0, true), 1);
}

static void an_unwritable_database_is_refused(void **state) {
    enum { NOBODY = 65534 };
    rk_label path = rk_test_path(state, "absent/a.db");
    assert_mentions(try_to_begin_a_run(path.text).problem, path.text, "No such file");
    assert_mentions(try_to_begin_a_run(*state).problem, (const char *)*state, "Is a directory");

    path = rk_test_path(state, "a.db");
    store_a_run(path.text, NULL, 0, true);
    uint64_t before = rk_test_file_digest(path.text);
    assert_true(chmod(path.text, 0444) == 0 && chmod(*state, 0777) == 0);
    uid_t user = geteuid();
    assert_true(user != 0 || setresuid(NOBODY, NOBODY, 0) == 0); // permissions do not bind root
    rk_store store = try_to_begin_a_run(path.text);
    assert_int_equal(setresuid(user, user, user), 0);
    assert_mentions(store.problem, path.text, "Permission denied");
    assert_int_equal(rk_test_file_digest(path.text), before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_results_view_has_a_row_for_each_cell),
        FOLDER_TEST(runs_count_from_one_and_keep_their_environment),
        FOLDER_TEST(a_batch_is_stored_whole_or_not_at_all),
        FOLDER_TEST(a_foreign_or_newer_database_is_refused),
        FOLDER_TEST(a_corrupt_database_is_refused),
        FOLDER_TEST(damage_anywhere_is_refused),
        FOLDER_TEST(a_write_ahead_log_is_left_alone_if_foreign_and_given_up_if_ours),
        FOLDER_TEST(an_empty_file_becomes_a_database),
        FOLDER_TEST(an_unwritable_database_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
