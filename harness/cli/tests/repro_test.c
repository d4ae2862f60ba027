#include <string.h>

#include "harness/tests/program.h"

static void a_hang_shows_each_ranks_call_and_the_cycle(void **state) {
    rk_test_process process;
    rk_test_run(
        &process, 0,
        (rk_test_command){WORDS("repro", "pipeline-receive-before-drain"), .folder = *state});
    const char *place = "cases/pipeline/pipeline-receive-before-drain.c:";
    assert_mentions(process.out, "Source", "https://github.com/", "Origin", "guard", "Mechanism",
                    "The faulty variant on pp=2: deadlock in step 0, as documented", "\n  0 ",
                    "receive", "pp #0", "rank 1", place, "\n  1 ", "receive", "pp #0", "rank 0",
                    place, "rank 0 -> rank 1 -> rank 0", "The fixed variant on pp=2: clean");
    assert_string_equal(process.err, "");
    assert_int_equal(rk_test_files_in(state), 0);
}

static void a_silent_bug_shows_its_error_against_the_tolerance(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "repro", "pipeline-backward-takes-newest");
    assert_mentions(process.out, "reference-divergence in step 0", "step 0, 0.weight.grad, rank 0",
                    "\n  error ", "times the tolerance", "\n  tolerance ", "clean");
}

static void a_retry_shows_forward_entered_twice_and_left_once(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "repro", "oom-retry-stale-skip-stack");
    assert_mentions(process.out, "error in step 0", "entered twice and left once", "enter",
                    "out of memory", "leave", "retry", "enter", "not empty on entry");
}

static void a_bug_may_stay_hidden_or_be_skipped(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "repro", "syncbn-gathers-on-default-group", "--topology", "dp=2");
    assert_mentions(process.out, "the bug stays hidden, as documented", "against the reference");
    RANKLE(&process, 3, "repro", "syncbn-gathers-on-default-group", "--topology", "dev=2");
    assert_mentions(process.out, "skipped", "one device a rank");
}

static void a_surprise_is_told_and_fails(void **state) {
    (void)state;
    rk_test_process process;
    rk_test_run(&process, 1, (rk_test_command){WORDS("repro", "mispredicts"), .test_cases = true});
    assert_mentions(process.out, "NOT as documented", "expected deadlock, found error",
                    "only rank 0 has the file", "(failed)");
}

static void assert_last_line_replays(rk_test_command command) {
    rk_test_process first;
    rk_test_process second;
    rk_test_run(&first, 0, command);
    char line[256];
    const char *start = memrchr(first.out, '\n', strlen(first.out) - 1);
    rk_text_copy(line, sizeof line, start);
    const char *words[16] = {0};
    char *rest = NULL;
    assert_string_equal(strtok_r(line, " \n", &rest), "rankle");
    for (int i = 0; i + 1 < RK_LENGTH(words); i++)
        words[i] = strtok_r(NULL, " \n", &rest);
    command.arguments = words;
    rk_test_run(&second, 0, command);
    assert_string_equal(second.out, first.out);
}

static void the_last_line_replays_the_story(void **state) {
    (void)state;
    assert_last_line_replays((rk_test_command){
        .arguments = WORDS("repro", "*-takes-newest", "--seed=7", "--topology", "accum=3, PP=2")});
    assert_last_line_replays(
        (rk_test_command){WORDS("repro", "spins", "--timeout", "1"), .test_cases = true});
}

static void json_and_a_database_get_both_cells(void **state) {
    rk_label db = rk_test_path(state, "a.db");
    rk_test_process process;
    RANKLE(&process, 0, "repro", "pipeline-backward-takes-newest", "--json", "--db", db.text);
    json_t *lines = rk_test_json_lines(process.out);
    const char *tensor = NULL;
    double error = 0;
    double tolerance = 0;
    assert_int_equal(json_unpack(lines, "[{s:{s:s, s:f, s:f}}, {s:n}!]", "finding", "tensor",
                                 &tensor, "error", &error, "tolerance", &tolerance, "finding"),
                     0);
    assert_string_equal(tensor, "0.weight.grad");
    assert_true(error > tolerance && tolerance > 0);
    json_decref(lines);
    assert_rows(db.text, "SELECT variant, verdict, finding_kind FROM results ORDER BY variant",
                "faulty|pass|reference-divergence\nfixed|pass|NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_hang_shows_each_ranks_call_and_the_cycle),
        cmocka_unit_test(a_silent_bug_shows_its_error_against_the_tolerance),
        cmocka_unit_test(a_retry_shows_forward_entered_twice_and_left_once),
        cmocka_unit_test(a_bug_may_stay_hidden_or_be_skipped),
        cmocka_unit_test(a_surprise_is_told_and_fails),
        cmocka_unit_test(the_last_line_replays_the_story),
        FOLDER_TEST(json_and_a_database_get_both_cells),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
