// What was checked and what was not, from the store to each format.
#include <string.h>

#include "harness/tests/program.h"
#include "reports/checks.h"
#include "reports/tests/command_runs.h"

#define REPLAY "rankle exec --world {world} -- python train.py"
#define NO_JOB "one: no job; two: no job"
#define HOSTILE "<b>`x`</script>&\033[2J\n# @all \xff"

static void store(void **state, const rk_result *results, int count) {
    rk_test_store_run(FOLDERS_DATABASE, results, count, REPLAY);
}

static void assert_xml(void **state, const char *path, const char *value) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("xmllint", "--xpath", path, "out.xml"), .folder = *state,
                                  .program = "/usr/bin/env"});
    process.out[strlen(process.out) - 1] = '\0';
    assert_string_equal(process.out, value);
}

static void parts_end_only_before_a_checks_name(void **state) {
    (void)state;
    const char *text = "one: a; b c: d; two-2: ; one: e";
    char found[64] = "";
    for (rk_gap gap; rk_next_gap(&text, &gap);)
        snprintf(found + strlen(found), sizeof found - strlen(found), "[%.*s|%.*s]",
                 gap.check.length, gap.check.start, gap.reason.length, gap.reason.start);
    assert_string_equal(found, "[one|a; b c: d][two-2|][one|e]");
    assert_true(rk_lists_check("data,updates", (rk_substring){"updates", 7}));
    assert_false(rk_lists_check("metadata,data2", (rk_substring){"data", 4}));
}

static void a_cells_json_lists_its_checks(void **state) {
    (void)state;
    static const char *const table[][2] = {
        {"one,two", "[\"one\", \"two\"]"}, {"", "[]"}, {NULL, ""}};
    for (size_t i = 0; i < RK_LENGTH(table); i++) {
        rk_result result = rk_test_command_cell("a", table[i][0], NULL);
        json_t *cell = rk_result_json(&result);
        char text[32] = "";
        json_dumpb(json_object_get(cell, "checked"), text, sizeof text - 1, 0);
        assert_string_equal(text, table[i][1]);
        assert_int_equal(json_object_get(cell, "checked") != NULL, table[i][0] != NULL);
        json_decref(cell);
    }
}

static void every_format_says_what_was_checked_and_folds_like_cells(void **state) {
    const rk_result results[] = {
        rk_test_command_cell("a", "one,two", NULL),
        rk_test_command_cell("b", "one", "one: only some; two: why; two: also why"),
        rk_test_command_cell("c", "", NO_JOB),
        rk_test_command_cell("d", "", NO_JOB),
        rk_test_command_cell("e", "", NO_JOB),
        rk_test_command_cell("f", "", NO_JOB)};
    store(state, results, RK_LENGTH(results));
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "--db=copy.db");
    TROUBLES_IN_FOLDER(0, "report", "--db=copy.db");
    assert_mentions(process.out, "4 cells passed although no check applied to them.\n",
                    "What was checked\n"
                    "  c fixed dp=2, d fixed dp=2, e fixed dp=2 and 1 more\n"
                    "    No check applied\n"
                    "    Not checked  one, two: no job\n"
                    "  b fixed dp=2\n"
                    "    Checked      one (in part)\n"
                    "    Not checked  one: only some\n"
                    "                 two: why\n"
                    "                 two: also why\n"
                    "  a fixed dp=2\n"
                    "    Checked      one, two\n",
                    "skipped unchecked\n", "\nf ",
                    "-       -       -       -       -       -       -         1\n");

    TROUBLES_IN_FOLDER(0, "report", "--format=markdown");
    assert_mentions(process.out, "## \u26a0", "### What was checked\n", "and 1 more`**\n",
                    "  - **No check applied**\n", "  - Not checked: `one, two: no job`\n",
                    "  - Checked: `one (in part)`\n");

    TROUBLES_IN_FOLDER(0, "report", "--json");
    assert_mentions(process.out, "\"verdict\": \"passed\"", "\"case\": \"a\"",
                    "\"state\": \"clean\"", "\"checked\": [\"one\", \"two\"]}", "\"case\": \"c\"",
                    "\"state\": \"unchecked\"",
                    "\"checked\": [], \"not_checked\": \"one: no job; two: no job\"");
    assert_int_equal(rk_test_occurrences(process.out, "clean"), 2);

    TROUBLES_IN_FOLDER(0, "report", "--out=out.xml");
    assert_xml(state, "concat(count(//skipped), count(//failure), sum(//@skipped))", "404");
    assert_xml(state, "string(//testcase[@classname='a'])", "\n      Checked: one, two\n    ");
    assert_xml(state, "string(//testcase[@classname='c']/system-out)",
               "No check applied\nNot checked: one, two: no job");
}

static void reasons_stay_text_and_markdown_stays_small(void **state) {
    enum { CELLS = 30, LONGEST = 4096 };
    static char reasons[CELLS][LONGEST];
    rk_label names[CELLS];
    rk_result results[CELLS];
    for (int i = 0; i < CELLS; i++) {
        names[i] = rk_label_of("job-%02d", i);
        results[i] = rk_test_command_cell(names[i].text, "one", NULL);
        snprintf(reasons[i], LONGEST, "one: %s %d; one: %0*d the end", HOSTILE, i, 4000, 0);
    }
    store(state, results, CELLS);
    for (int i = 0; i < CELLS; i++)
        results[i] = rk_test_command_cell(names[i].text, "", reasons[i]);
    store(state, results, CELLS);
    rk_test_process process;
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1");
    assert_mentions(process.out, "one: <b>`x`</script>&?[2J # @all ? 0", "the end", "and 20 more");
    assert_null(strpbrk(process.out, "\033\xff"));
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1", "--format=markdown");
    assert_mentions(process.out, "Not checked: `` one: <b>`x`</script>&?[2J # @all ? 0 ``\n",
                    "0...`\n");
    assert_true(strlen(process.out) < 12000);
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1", "--out=out.xml");
    assert_xml(state, "string(//failure/@message)",
               "No longer checked: one: <b>`x`</script>&?[2J # @all ? 0");
    assert_xml(state, "count(//system-out[contains(., 'the end')])", "30");
}

typedef struct {
    const char *checked, *not_checked, *verdict; // the last is NULL for a pass
} sample;

// Two samples of one cell. Without a second, the first is repeated.
static void store_samples(void **state, const sample samples[2]) {
    rk_result results[2];
    for (int i = 0; i < 2; i++) {
        const sample *own = samples[1].checked ? &samples[i] : samples;
        results[i] = rk_test_command_cell("a", own->checked, own->not_checked);
        results[i].sample = i + 1;
        results[i].verdict = own->verdict ? own->verdict : "pass";
        results[i].reason = own->verdict ? "staged" : NULL;
    }
    store(state, results, 2);
}

static void a_lost_check_is_a_regression(void **state) {
    const sample both = {.checked = "one,two"};
    const sample first = {"one", "two: why", NULL};
    const sample second = {"two", "one: because", NULL};
    const sample part = {"one,two", "two: from step 3 on, why", NULL};
    const sample erred = {"one", "two: why", "error"};
    const struct {
        sample before[2], now[2];
        const char *change, *detail;
        int status;
    } table[] = {
        {{both}, {first}, "newly_unchecked", "two: why", 1},
        {{part}, {first}, "newly_unchecked", "two: why", 1},
        {{first}, {second}, "newly_unchecked", "one: because", 1},
        {{both}, {{"", NO_JOB, NULL}}, "newly_unchecked", NO_JOB, 1},
        {{both}, {{.checked = "one"}}, "newly_unchecked", "two: no reason was stored", 1},
        {{both}, {both, first}, "newly_unchecked", "two, in some samples: why", 1},
        {{both}, {first, both}, "newly_unchecked", "two, in some samples: why", 1},
        {{both},
         {second, first},
         "newly_unchecked",
         "one, in some samples: because; two, in some samples: why",
         1},
        {{first, both}, {first}, "newly_unchecked", "two: why", 1},
        {{erred}, {second}, "newly_unchecked", "one: because", 1},
        {{both}, {erred}, "newly_failing", "staged", 1},
        {{both}, {part}, "newly_partial", "two: from step 3 on, why", 0},
        {{both}, {both, part}, "newly_partial", "two: from step 3 on, why", 0},
        {{erred}, {both}, "newly_fixed", "before: staged", 0},
        {{first, both}, {both, first}, "unchanged", NULL, 0},
        {{first}, {both}, "unchanged", NULL, 0},
        {{first}, {{"one", "two: another reason", NULL}}, "unchanged", NULL, 0},
        {{part}, {part}, "unchanged", NULL, 0},
        {{both}, {{.checked = "two,one"}}, "unchanged", NULL, 0},
        {{both}, {{0}}, "unchanged", NULL, 0},
        {{{0}}, {first}, "unchanged", NULL, 0},
    };
    rk_test_process process;
    for (size_t i = 0; i < RK_LENGTH(table); i++) {
        remove(FOLDERS_DATABASE);
        store_samples(state, table[i].before);
        store_samples(state, table[i].now);
        TROUBLES_IN_FOLDER(table[i].status, "report", "--baseline=1", "--json");
        assert_mentions(process.out,
                        rk_label_of("\"change\": \"%s\", \"regression\": %s", table[i].change,
                                    table[i].status ? "true" : "false")
                            .text);
        TROUBLES_IN_FOLDER(table[i].status, "report", "--baseline=1");
        assert_int_equal(rk_test_occurrences(process.out, "has regressed"), table[i].status);
        if (table[i].detail)
            assert_mentions(process.out, rk_label_of("seed 0\n    %s\n", table[i].detail).text);
    }
}

static void a_lost_check_is_named_in_every_format(void **state) {
    store_samples(state, (sample[2]){{.checked = "one,two"}});
    store_samples(state, (sample[2]){{"one", "two: why", NULL}});
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "report");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=previous");
    assert_mentions(process.out, "1 no longer checked\n", "No longer checked (1)\n",
                    "two: why\n"
                    "    rankle exec --world 2 -- python train.py\n");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1", "--format=markdown");
    assert_mentions(process.out, "\u274c Run 2 has regressed", "### No longer checked (1)",
                    "`two: why`");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1", "--json");
    assert_mentions(process.out, "\"newly_unchecked\": 1", "\"changed_checks\": [\"two\"]");
    TROUBLES_IN_FOLDER(1, "report", "--baseline=1", "--out=out.xml");
    assert_xml(state, "concat(/*/@failures, ' ', //failure/@type, ' ', //failure/@message)",
               "1 newly_unchecked No longer checked: two: why");
}

static void run_ends_with_the_reasons(void **state) {
    const char file[] = "summary: x\ncommand: [sh, -c, exit]\nworlds: [2, 3]\n";
    rk_test_write_file(rk_test_path(state, "idle.yaml").text, file, strlen(file));
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "run", "--cases=.");
    assert_mentions(process.out, "What was checked\n  idle fixed dp=2, idle fixed dp=3\n",
                    "Not checked  collectives", "2 cells: 2 pass, 0 fail");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_end_only_before_a_checks_name),
        cmocka_unit_test(a_cells_json_lists_its_checks),
        FOLDER_TEST(every_format_says_what_was_checked_and_folds_like_cells),
        FOLDER_TEST(reasons_stay_text_and_markdown_stays_small),
        FOLDER_TEST(a_lost_check_is_a_regression),
        FOLDER_TEST(a_lost_check_is_named_in_every_format),
        FOLDER_TEST(run_ends_with_the_reasons),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
