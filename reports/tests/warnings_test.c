// Warnings, from the store to each format.
#include <string.h>

#include "harness/tests/program.h"
#include "reports/shorten.h"
#include "reports/tests/command_runs.h"

#define REPLAY "rankle exec --world {world} -- python train.py"

// Since run 1, case a has traded one warning for another, and case b has kept its own.
static void store_two_runs(void **state) {
    rk_result results[] = {rk_test_command_cell("a", "data", NULL),
                           rk_test_command_cell("b", "data", NULL)};
    for (int run = 1; run <= 2; run++) {
        rk_test_store_run(FOLDERS_DATABASE, results, 2, REPLAY);
        rk_test_add_warning(FOLDERS_DATABASE, run, "a", run == 1 ? "earlier" : "later");
        rk_test_add_warning(FOLDERS_DATABASE, run, "b", "lasting");
    }
}

static void new_and_gone_warnings_are_changes_and_no_regression(void **state) {
    store_two_runs(state);
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1");
    assert_mentions(process.out, "no regression", "1 with new warnings, 1 with warnings gone",
                    "2 cells have warnings.", "With new warnings (1)\n  a fixed", "\n    later\n",
                    "With warnings gone (1)\n  a fixed", "\n    earlier\n", "Warnings (2)",
                    "later in step 4\n      later <seen>.\n", "--world 2", "lasting in step 4");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1", "--format=markdown");
    assert_mentions(process.out, "## \u26a0", "### With new warnings (1)", "`later`",
                    "### With warnings gone (1)", "`earlier`", "### Warnings (2)",
                    "`lasting in step 4`: `lasting <seen>.`");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1", "--format=json");
    assert_mentions(process.out, "\"verdict\": \"passed\"", "\"new_warnings\": 1",
                    "\"gone_warnings\": 1", "\"change\": \"new_warnings\", \"regression\": false",
                    "\"warnings\": [{\"kind\": \"later\"",
                    "\"new_warnings\": [\"later\"], \"gone_warnings\": [\"earlier\"]",
                    "\"change\": \"unchanged\"");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1", "--format=junit");
    assert_mentions(process.out, "failures=\"0\"",
                    "<system-err>Warning: later in step 4: later &#60;seen&#62;.\n",
                    "New since the baseline: later\n", "Gone since the baseline: earlier");
}

static void a_job_that_was_cut_short_has_not_lost_its_warning(void **state) {
    store_two_runs(state);
    rk_test_query(FOLDERS_DATABASE,
                  "UPDATE cells SET warnings = NULL, verdict = 'fail', finding_kind = 'crash', "
                  "finding = '{\"kind\":\"crash\"}' WHERE run_id = 2");
    rk_test_process process;
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1");
    assert_null(strstr(process.out, "warning"));
}

static void a_cell_has_the_warnings_of_all_its_samples(void **state) {
    rk_result results[3];
    static const char *const kinds[] = {"one", "two", "one"};
    for (int i = 0; i < 3; i++) {
        results[i] = rk_test_command_cell("a", "data", NULL);
        results[i].sample = i + 1;
        results[i].warnings = json_pack("[{s:s, s:s}]", "kind", kinds[i], "message", "seen");
        results[i].comparison = "{\"steps\":[]}";
    }
    rk_test_store_run(FOLDERS_DATABASE, results, 3, REPLAY);
    for (int i = 0; i < 3; i++)
        json_decref(results[i].warnings);
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "--db=copy.db");
    assert_rows(rk_test_path(state, "copy.db").text, "SELECT DISTINCT comparison FROM cells",
                "{\"steps\":[]}");
    TROUBLES_IN_FOLDER(0, "report", "--db=copy.db");
    assert_mentions(process.out, "has passed", "one in step", "two in step");
    assert_int_equal(rk_test_occurrences(process.out, "one in step"), 1);
}

static void an_expected_warning_is_a_bug_shown(void **state) {
    rk_result result = rk_test_command_cell("a", "data", NULL);
    result.variant = "faulty";
    result.expected = "later";
    rk_test_store_run(FOLDERS_DATABASE, &result, 1, REPLAY);
    rk_test_add_warning(FOLDERS_DATABASE, 1, "a", "later");
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "report", "--format=json");
    assert_mentions(process.out, "\"notes\": []", "\"state\": \"shown\"", "later <seen>");
}

static void damaged_warnings_are_left_out(void **state) {
    store_two_runs(state);
    rk_test_query(FOLDERS_DATABASE, "UPDATE cells SET warnings = iif(case_name = 'a', '[{', "
                                    "'[1, {\"kind\": 2}, {\"kind\": \"k\"}]') WHERE run_id = 2");
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "report", "--format=json", "--baseline=1");
    assert_int_equal(rk_test_occurrences(process.out, "\"warnings\": []"), 2);
}

static void a_shortened_message_keeps_its_last_sentence(void **state) {
    (void)state;
    static const char *const table[][2] = {
        {"it fits. So.", "> it fits. So."},
        {"this is much too long. It is so.", "> this is ... It is so."},
        {"this is\u00e9 too long to fit. It is so.", "> this is... It is so."},
        {"this is much too long, and no sentence", "> this is much too long"}};
    for (size_t i = 0; i < RK_LENGTH(table); i++) {
        char text[24] = "> ";
        rk_append_message(text, sizeof text, table[i][0]);
        assert_string_equal(text, table[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(new_and_gone_warnings_are_changes_and_no_regression),
        FOLDER_TEST(a_job_that_was_cut_short_has_not_lost_its_warning),
        FOLDER_TEST(a_cell_has_the_warnings_of_all_its_samples),
        FOLDER_TEST(an_expected_warning_is_a_bug_shown),
        FOLDER_TEST(damaged_warnings_are_left_out),
        cmocka_unit_test(a_shortened_message_keeps_its_last_sentence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
