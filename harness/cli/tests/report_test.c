// `rankle report`, on real runs that are then edited into each kind of change.
#include <stdlib.h>
#include <string.h>

#include "harness/tests/program.h"

// Two runs of chatters on dp=1 and dp=2, both variants, with this many seeds and samples.
static void run_twice(void **state, const char *seeds, const char *repeat) {
    rk_test_process process;
    for (int i = 0; i < 2; i++)
        TROUBLES_IN_FOLDER(0, "run", "chatters", "--seeds", seeds, "--repeat", repeat);
    rk_test_query(FOLDERS_DATABASE,
                  "UPDATE cells SET compute_seconds = 0.002, communication_seconds = 0.001");
}

#define EDIT(sql) rk_test_query(FOLDERS_DATABASE, sql)
#define ONE " AND variant = 'faulty' AND topology = 'dp=2'"
#define FAIL "UPDATE cells SET verdict = 'fail', reason = 'staged' WHERE "
#define SKIP "UPDATE cells SET verdict = 'skip', reason = 'no GPU', finding = NULL WHERE "
#define LEAK                                                                                       \
    "UPDATE cells SET finding_kind = 'leak', finding = json_set(finding, '$.kind', 'leak') WHERE " \
    "run_id = 2" ONE

// The file has this value at the XPath, and so is well formed.
static void assert_xml(void **state, const char *path, const char *value) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("xmllint", "--xpath", path, "out.xml"), .folder = *state,
                                  .program = "/usr/bin/env"});
    process.out[strcspn(process.out, "\n")] = '\0';
    assert_string_equal(process.out, value);
}

static void each_change_is_told_in_every_format_and_only_regressions_exit_1(void **state) {
    static const struct {
        const char *edit, *name, *title;
        int status, junit_failures;
    } table[] = {
        {FAIL "run_id = 2" ONE, "newly_failing", "Newly failing", 1, 1},
        {FAIL "run_id = 2" ONE
              "; UPDATE runs SET planned_cells = 3; DELETE FROM cells WHERE run_id = 1" ONE,
         "newly_failing", "Newly failing", 1, 1},
        {FAIL "(run_id = 2 OR sample = 1)" ONE, "newly_failing", "Newly failing", 1, 1},
        {FAIL "run_id = 1" ONE, "newly_fixed", "Newly fixed", 0, 0},
        {FAIL "true" ONE, "still_failing", "Still failing", 0, 1},
        {FAIL "true" ONE "; " LEAK, "changed_finding", "Changed finding", 1, 1},
        {LEAK, "changed_finding", "Changed finding", 0, 0},
        {FAIL "run_id = 2 AND sample = 2" ONE, "flaky", "Flaky", 1, 1},
        {FAIL "sample = 2" ONE, "flaky", "Flaky", 0, 1},
        {SKIP "run_id = 2" ONE, "newly_skipped", "Newly skipped", 1, 1},
        {FAIL "run_id = 1" ONE "; " SKIP "run_id = 2" ONE, "newly_skipped", "Newly skipped", 1, 1},
        {"UPDATE runs SET planned_cells = 3; DELETE FROM cells WHERE run_id = 2" ONE, "missing",
         "Missing", 1, 1},
        {SKIP "run_id = 1" ONE, "added", "Added", 0, 0},
        {"UPDATE cells SET seconds = seconds * run_id WHERE true" ONE, "slower", "Slower", 1, 1},
        {"UPDATE cells SET communication_seconds = 0.005 WHERE run_id = 2" ONE, "slower", "Slower",
         1, 1},
        {"UPDATE cells SET seconds = seconds / run_id WHERE true" ONE, "faster", "Faster", 0, 0},
    };
    rk_test_process process;
    run_twice(state, "1", "5");
    EDIT("UPDATE cells SET seconds = 0.010 + sample * 0.0001; CREATE TABLE saved AS SELECT * FROM "
         "cells");
    for (int i = 0; i < RK_LENGTH(table); i++) {
        EDIT("DELETE FROM cells; INSERT INTO cells SELECT * FROM saved");
        EDIT(table[i].edit);
        TROUBLES_IN_FOLDER(table[i].status, "report", "--baseline=1");
        assert_mentions(
            process.out, table[i].status ? "Run 2 has regressed" : "regress",
            rk_label_of("\n%s (1)\n  chatters faulty dp=2 sim/cpu", table[i].title).text);
        assert_int_equal(rk_test_occurrences(process.out, " (1)\n"), 1);
        TROUBLES_IN_FOLDER(table[i].status, "report", "--baseline=previous", "--format=markdown");
        assert_mentions(
            process.out,
            rk_label_of("### %s (1)\n\n- **`chatters faulty dp=2", table[i].title).text);
        TROUBLES_IN_FOLDER(table[i].status, "report", "--baseline=1", "--json");
        json_decref(rk_test_json_lines(process.out));
        assert_mentions(process.out, rk_label_of("\"%s\": 1", table[i].name).text,
                        rk_label_of("\"change\": \"%s\", \"regression\": %s", table[i].name,
                                    table[i].status ? "true" : "false")
                            .text);
        TROUBLES_IN_FOLDER(table[i].status, "report", "--baseline=1", "--out=out.xml");
        assert_xml(state,
                   "concat(count(//testcase), ' ', count(//failure), ' ', /*/@failures, ' ', "
                   "sum(//testsuite/@failures))",
                   rk_label_of("5 %d %d %d", table[i].junit_failures, table[i].junit_failures,
                               table[i].junit_failures)
                       .text);
    }
}

static void a_message_that_changes_alone_is_no_change_but_the_environment_is_told(void **state) {
    rk_test_process process;
    run_twice(state, "1", "1");
    EDIT("UPDATE cells SET finding = json_set(finding, '$.message', 'other') WHERE run_id = 2; "
         "UPDATE environment SET value = 'v' || run_id WHERE name = 'blas'; INSERT INTO "
         "environment VALUES (2, 1, 'nccl', '2.28')");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1");
    assert_mentions(process.out,
                    "Run 2 has passed, with no regression against run 1\n4 cells: 4 pass, 0 "
                    "fail\n\nNo timing was judged. 4 series had too few",
                    "environment\n  blas       v1 -> v2\n  nccl       (none) -> 2.28\n");
    assert_null(strstr(process.out, "sqlite"));
}

static void timings_pool_seeds_and_need_like_hardware(void **state) {
    rk_test_process process;
    run_twice(state, "5", "1");
    EDIT("UPDATE cells SET seconds = run_id * (0.010 + seed * 0.0001)");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1");
    assert_mentions(process.out, "Slower (4)",
                    "2 times as long: 20.4 ms, and before 10.2 ms (medians of 5 and 5 samples)");
    EDIT("UPDATE cells SET seconds = run_id * (0.010 + seed * 0.002) WHERE true" ONE
         "; UPDATE cells SET seconds = 0.010 + seed * 0.002 WHERE NOT (true" ONE ")");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1", "--format=markdown");
    assert_mentions(process.out, "The machine was noisy, so a change of up to 2.4 times in a lone "
                                 "series may have gone unseen.");
    EDIT("UPDATE environment SET value = 'another' WHERE name = 'processor' AND run_id = 2");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1");
    assert_mentions(process.out, "No timing was judged. 4 series ran on unlike hardware",
                    "-> another");
}

static void timings_on_shared_gpus_are_held_only_against_their_like(void **state) {
    rk_test_process process;
    run_twice(state, "5", "1");
    EDIT("UPDATE cells SET seconds = run_id * (0.010 + seed * 0.0001), shared_gpus = run_id = 2");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1");
    assert_mentions(process.out, "No timing was judged", "on shared GPUs in one run");
    EDIT("UPDATE cells SET shared_gpus = 1");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1");
    assert_mentions(process.out, "Slower (4)");
    EDIT("UPDATE cells SET verdict = 'fail' WHERE run_id = 2");
    TROUBLES_IN_FOLDER(1, "report");
    assert_mentions(process.out, " --share-gpus");
}

static void a_run_that_ran_nothing_or_was_cut_short_is_never_green(void **state) {
    static const char *const formats[] = {"text", "markdown", "json", "html", "junit"};
    rk_test_process process;
    TROUBLES_IN_FOLDER(3, "run", "chatters", "--topology=pp=2");
    TROUBLES_IN_FOLDER(0, "run", "chatters");
    EDIT("UPDATE shards SET finished_at = NULL WHERE run_id = 2");
    for (int run = 1; run <= 2; run++) {
        for (int i = 0; i < RK_LENGTH(formats); i++) {
            TROUBLES_IN_FOLDER(run == 1 ? 3 : 1, "report", "--run", run == 1 ? "1" : "2",
                               "--baseline=1", "--format", formats[i]);
            assert_mentions(process.out, run == 1 ? "Run 1 ran no cell" : "Run 2 is incomplete");
        }
        rk_test_write_file(rk_test_path(state, "out.xml").text, process.out, strlen(process.out));
        assert_xml(state, "count(//failure)", "1");
    }
}

static void lost_cells_or_no_pass_at_all_are_never_green(void **state) {
    rk_test_process process;
    run_twice(state, "1", "1");
    EDIT("DELETE FROM cells WHERE run_id = 1" ONE);
    TROUBLES_IN_FOLDER(1, "report", "--run=1");
    assert_mentions(process.out, "Run 1 is incomplete\n3 of 4 cells", "lacks some of its cells");
    EDIT(FAIL "true");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=2");
    assert_mentions(process.out, "Run 2 has no cell that passed");
}

static void runs_go_by_time_and_a_rerun_or_an_idle_one_is_no_baseline(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(1, "run", "mispredicts", "--timeout=77");
    TROUBLES_IN_FOLDER(1, "run", "--failed");
    assert_mentions(process.out, "--timeout 77");
    EDIT("UPDATE cells SET verdict = 'pass' WHERE run_id = 2");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=previous");
    assert_mentions(process.out, "against run 1\n", "\n1 newly fixed\n");
    TROUBLES_IN_FOLDER(3, "run", "chatters", "--topology=pp=2");
    run_twice(state, "1", "1");
    EDIT("UPDATE shards SET started_at = '2000-01-01T00:00:00.000Z' WHERE run_id = 5");
    EDIT("UPDATE runs SET matrix = 'another' WHERE id = 5");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=previous");
    assert_mentions(process.out, "Run 4 has regressed against run 1");
    TROUBLES_IN_FOLDER(3, "report", "--run=3");
    assert_mentions(process.out, "Every cell was skipped on sim/cpu.");
}

static void runs_are_listed_and_previous_is_the_last_complete_one_of_the_matrix(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "run", "chatters");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=previous");
    assert_mentions(process.out, "Run 1 has passed\n", "no earlier complete run");
    TROUBLES_IN_FOLDER(0, "run", "crashes", "--variant=fixed");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=previous");
    assert_mentions(process.out, "against run 1", "Missing (4)");
    run_twice(state, "1", "1");
    EDIT("UPDATE shards SET finished_at = NULL WHERE run_id = 3");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=previous");
    assert_mentions(process.out, "Run 4 has passed, with no regression against run 1");
    TROUBLES_IN_FOLDER(0, "report");
    assert_mentions(process.out, "Run 4 has passed", "shown", "\nchatters ", "Environment",
                    "\nrun 4 ", "\nrun 3 ", "(incomplete)", "\nrun 1 ");
    TROUBLES_IN_FOLDER(0, "report", "--list", "--json");
    assert_mentions(process.out, "{\"id\": 4", "{\"id\": 3", "\"complete\": false", "{\"id\": 2",
                    "\"passed\": 2", "{\"id\": 1");
}

static void a_cases_text_stays_text_everywhere(void **state) {
    rk_test_process process;
    const char *const *printing[] = {WORDS("run", "swears"), WORDS("repro", "swears"),
                                     WORDS("report"), WORDS("report", "--format=markdown")};
    for (int i = 0; i < RK_LENGTH(printing); i++) {
        rk_test_run(&process, 1,
                    (rk_test_command){printing[i], .test_cases = true, .folder = *state});
        assert_mentions(process.out, "DROP", "?[2J? # ? \u00e9");
        assert_null(strpbrk(process.out, "\033\a\xff"));
    }
    assert_mentions(process.out, "  - `` expected deadlock", "`@x`", " ``\n");
    assert_rows(FOLDERS_DATABASE,
                "SELECT count(*), sum(message GLOB '*DROP TABLE cells*') FROM results", "4|1");
    TROUBLES_IN_FOLDER(1, "report", "--out=out.xml");
    assert_xml(state, "contains(//failure/@message, '</script><b a=\"&\"> ]]>')", "true");
    TROUBLES_IN_FOLDER(1, "report", "--format=html");
    assert_mentions(process.out, "\\u003c/script>\\u003cb a=");
    assert_null(strstr(process.out, "<b a="));
}

static void bad_requests_are_refused_and_overwrite_nothing(void **state) {
    static const struct {
        const char *option, *cause;
    } table[] = {
        {"--run=9", "has no run 9"},        {"--baseline=9", "has no run 9"},
        {"--baseline=last", "or previous"}, {"--format=pdf", "not 'pdf'"},
        {"--db=absent.db", "No such file"}, {"rankle.db", "takes only options"},
    };
    rk_test_process process;
    TROUBLES_IN_FOLDER(2, "run", "chatters", "--trace=./rankle.db");
    TROUBLES_IN_FOLDER(0, "run", "chatters");
    uint64_t database = rk_test_file_digest(FOLDERS_DATABASE);
    rk_test_write_file(rk_test_path(state, "old.html").text, "old", 3);
    uint64_t page = rk_test_file_digest(rk_test_path(state, "old.html").text);
    for (int i = 0; i < RK_LENGTH(table); i++) {
        TROUBLES_IN_FOLDER(2, "report", table[i].option, "--out=old.html");
        assert_mentions(process.err, table[i].cause);
    }
    TROUBLES_IN_FOLDER(2, "report", "--out=./rankle.db");
    TROUBLES_IN_FOLDER(2, "run", "chatters", "--trace=./rankle.db");
    assert_int_equal(rk_test_file_digest(FOLDERS_DATABASE), database);
    assert_int_equal(rk_test_file_digest(rk_test_path(state, "old.html").text), page);
    assert_int_equal(rk_test_files_in(state), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_change_is_told_in_every_format_and_only_regressions_exit_1),
        FOLDER_TEST(a_message_that_changes_alone_is_no_change_but_the_environment_is_told),
        FOLDER_TEST(timings_pool_seeds_and_need_like_hardware),
        FOLDER_TEST(timings_on_shared_gpus_are_held_only_against_their_like),
        FOLDER_TEST(a_run_that_ran_nothing_or_was_cut_short_is_never_green),
        FOLDER_TEST(lost_cells_or_no_pass_at_all_are_never_green),
        FOLDER_TEST(runs_go_by_time_and_a_rerun_or_an_idle_one_is_no_baseline),
        FOLDER_TEST(runs_are_listed_and_previous_is_the_last_complete_one_of_the_matrix),
        FOLDER_TEST(a_cases_text_stays_text_everywhere),
        FOLDER_TEST(bad_requests_are_refused_and_overwrite_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
