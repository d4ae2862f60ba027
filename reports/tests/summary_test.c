#include "reports/summary.h"

#include <string.h>

#include "reports/tests/support.h"

typedef struct {
    char text[2048];
} page;

static rk_terminal terminal_over(page *out) {
    *out = (page){""};
    return rk_terminal_for(fmemopen(out->text, sizeof out->text, "w"));
}

static page summary_of(const rk_result *results, int count) {
    rk_summary_row row = {.case_name = "some-case", .topology = "dp=2"};
    rk_tally tally = {0};
    for (int i = 0; i < count; i++) {
        rk_summary_add(&row, &results[i]);
        rk_tally_add(&tally, &results[i]);
    }
    page out;
    rk_terminal terminal = terminal_over(&out);
    rk_print_summary(&terminal, &row, 1, (rk_invocation){.program = "rankle"});
    rk_print_tally(&terminal, &tally, "cell");
    fclose(terminal.stream);
    return out;
}

static void a_row_says_shown_or_hidden(void **state) {
    (void)state;
    rk_result results[] = {{.variant = "faulty", .verdict = "pass", .expected = "leak"},
                           {.variant = "fixed", .verdict = "pass"}};
    assert_mentions(summary_of(results, 2).text, "some-case\n", "dp=2", "shown: leak", "clean\n",
                    "2 cells: 2 pass, 0 fail");
    results[0].expected = NULL;
    assert_mentions(summary_of(results, 1).text, "dp=2", "hidden", "-\n", "1 cell: 1 pass");
}

static void a_long_topology_leaves_the_columns_in_line(void **state) {
    (void)state;
    const char *topology = "dp=2,pp=2,dev=2,accum=2,schedule=interleaved,zero=2";
    const rk_result fixed = {.variant = "fixed", .verdict = "pass"};
    rk_summary_row rows[] = {{.case_name = "a", .topology = "dp=2,pp=2,accum=2,zero=2"},
                             {.case_name = "a", .topology = topology},
                             {.case_name = "b", .topology = topology}};
    for (int i = 0; i < 3; i++)
        rk_summary_add(&rows[i], &fixed);
    rk_summary_add(&rows[2], &(rk_result){.variant = "faulty", .verdict = "pass"});
    page out;
    rk_terminal terminal = terminal_over(&out);
    rk_print_summary(&terminal, rows, 3, (rk_invocation){.program = "rankle"});
    fclose(terminal.stream);
    assert_mentions(out.text, "  dp=2,pp=2,accum=2,zero=2  -                             clean\n"
                              "  dp=2,pp=2,dev=2,accum=2,schedule=interleaved,zero=2     clean\n"
                              "b\n"
                              "  dp=2,pp=2,dev=2,accum=2,schedule=interleaved,zero=2\n"
                              "                            hidden                        clean\n");
}

static void a_pass_without_a_check_is_neither_clean_nor_hidden(void **state) {
    (void)state;
    rk_result results[] = {{.variant = "faulty", .verdict = "pass", .checked = ""},
                           {.variant = "fixed", .verdict = "pass", .checked = "replicas"},
                           {.variant = "fixed", .verdict = "pass", .checked = ""}};
    assert_mentions(summary_of(results, 2).text, "dp=2", "unchecked", "clean\n",
                    "2 cells: 2 pass, 0 fail (1 passed unchecked)");
    assert_mentions(summary_of(results, 3).text, "dp=2", "unchecked", "unchecked\n");
}

static void the_failure_told_is_the_same_in_any_order_of_arrival(void **state) {
    (void)state;
    enum { COUNT = 5 };
    const rk_result results[COUNT] = {
        {.variant = "faulty", .seed = 0, .verdict = "skip", .reason = "declined"},
        {.variant = "faulty", .seed = 3, .verdict = "fail", .reason = "the lowest seed"},
        {.variant = "fixed", .seed = 3, .verdict = "error", .reason = "the other variant"},
        {.variant = "faulty", .seed = 4, .verdict = "fail", .reason = "a later seed"},
        {.variant = "fixed", .seed = 4, .verdict = "pass"},
    };
    page first = summary_of(results, COUNT);
    assert_mentions(first.text, "FAIL (2 of 3)", "ERROR (1 of 2)",
                    "FAILED some-case on dp=2, faulty variant\n  the lowest seed\n",
                    "  rankle repro some-case --topology dp=2 --seed 3\n",
                    "5 cells: 1 pass, 2 fail, 1 error, 1 skip");
    for (int shift = 1; shift < COUNT; shift++) {
        rk_result shifted[COUNT];
        for (int i = 0; i < COUNT; i++)
            shifted[i] = results[(i + shift) % COUNT];
        assert_string_equal(summary_of(shifted, COUNT).text, first.text);
    }
}

static void a_paragraph_wraps_beside_its_label(void **state) {
    (void)state;
    page out;
    rk_terminal terminal = terminal_over(&out);
    terminal.width = 14;
    rk_print_paragraph(&terminal, "Fix", 5, "one  three four a-word-too-long-to-fit end");
    fclose(terminal.stream);
    assert_string_equal(out.text,
                        "Fix  one three\n     four\n     a-word-too-long-to-fit\n     end\n");
}

static void json_takes_text_that_is_not_utf8(void **state) {
    (void)state;
    rk_result result = {"c", "fixed", "dp=1", "sim", "cpu", 5, "error", .reason = "\"cut\n\xc3"};
    page out;
    rk_terminal terminal = terminal_over(&out);
    rk_print_json_line(terminal.stream, rk_result_json(&result));
    fclose(terminal.stream);
    assert_mentions(out.text, "\"seed\": 5", "\"finding\": null", "\"\\\"cut\\n?\", ");
    assert_int_equal(rk_test_occurrences(out.text, "\n"), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_says_shown_or_hidden),
        cmocka_unit_test(a_long_topology_leaves_the_columns_in_line),
        cmocka_unit_test(a_pass_without_a_check_is_neither_clean_nor_hidden),
        cmocka_unit_test(the_failure_told_is_the_same_in_any_order_of_arrival),
        cmocka_unit_test(a_paragraph_wraps_beside_its_label),
        cmocka_unit_test(json_takes_text_that_is_not_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
