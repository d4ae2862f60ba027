#include <errno.h>
#include <signal.h>
#include <string.h>

#include "harness/tests/program.h"

// In the test's folder, so the results go to its rankle.db.
#define RUN(...) .arguments = WORDS("run", __VA_ARGS__), .folder = *state
#define REAL(...) ((rk_test_command){RUN(__VA_ARGS__)})
#define TROUBLES(...) ((rk_test_command){RUN(__VA_ARGS__), .test_cases = true})
#define DATABASE rk_test_path(state, "rankle.db").text

#define A_HANG "pipeline-receive-before-drain"

static void a_plain_run_replays_every_case_and_stores_it(void **state) {
    rk_test_process process;
    RANKLE(&process, 0, "list", "--json");
    rk_label cases =
        rk_label_of("%d", rk_test_occurrences(process.out, "\"runs_on\": \"runtime\""));
    rk_test_run(&process, 0, (rk_test_command){WORDS("run"), .folder = *state});
    int cells = rk_test_occurrences(process.err, "] pass ");
    assert_int_equal(rk_test_occurrences(process.err, "\n"), cells);
    assert_mentions(process.out, "faulty", "fixed\n", A_HANG, "\n  pp=2 ", "shown: deadlock",
                    "clean\n", "  dp=1 ", "hidden", "clean\n",
                    rk_label_of("%d cells: %d pass, 0 fail", cells, cells).text,
                    "run 1 of rankle.db\n");
    assert_null(strpbrk(process.out, "\033\r"));
    assert_null(strpbrk(process.err, "\033\r"));

    assert_rows(DATABASE, "SELECT count(DISTINCT case_name) FROM results", cases.text);
    assert_rows(DATABASE, "SELECT count(*) FROM results WHERE verdict = 'pass' AND seconds > 0",
                rk_label_of("%d", cells).text);
    assert_rows(DATABASE,
                "SELECT command, planned_cells, commit_id != '', host != '', finished_at NOT NULL "
                "FROM runs JOIN shards ON run_id = id",
                rk_label_of("rankle run|%d|1|1|1", cells).text);
    assert_rows(DATABASE,
                "SELECT count(*) FROM environment WHERE value != '' AND name IN "
                "('blas', 'sqlite', 'jansson', 'libyaml', 'compiler', 'system')",
                "6");
}

static void json_has_the_fields_of_a_cell_and_its_finding(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                REAL(A_HANG, "--topology", "PP=2,dp=1", "--seed", "4", "--json", "-j1"));
    assert_mentions(process.out,
                    "{\"case\": \"" A_HANG "\", \"variant\": \"faulty\", \"topology\": \"pp=2\", "
                    "\"backend\": \"sim\", \"device\": \"cpu\", \"seed\": 4, \"verdict\": \"pass\"",
                    "\"kind\": \"deadlock\"", "\"message\": \"rank 0 waits", "\"ranks\": [0, 1]",
                    "\"step\": 0", "\"group\": \"pp\"", "\"sequence\": 0",
                    "\"locations\": [\"cases/pipeline/" A_HANG ".c:");
    json_t *lines = rk_test_json_lines(process.out);
    double seconds = 0;
    assert_int_equal(json_unpack(lines, "[{s:f}, {s:n}!]", "seconds", &seconds, "finding"), 0);
    json_decref(lines);
    assert_mentions(process.err, "2 cells: 2 pass");
}

static void options_choose_the_cells_and_workers_change_nothing(void **state) {
    rk_test_process process;
    for (int run = 0; run < 2; run++)
        rk_test_run(&process, 0,
                    REAL("*-takes-newest", "--variant", "faulty", "--seed", "10", "--seeds", "3",
                         "--topology", "pp=2,accum=2", "--topology", "accum=2,pp=2", "--topology",
                         "dp=1", "-j", run ? "5" : "1"));
    assert_mentions(process.out, "6 cells: 6 pass", "run 2 of");
    assert_rows(DATABASE,
                "SELECT variant, topology, min(seed), max(seed), count(DISTINCT message) "
                "FROM results GROUP BY 1, 2",
                "faulty|dp=1|10|12|0\nfaulty|pp=2,accum=2|10|12|3");
}

static void a_failure_or_an_error_exits_with_1(void **state) {
    rk_test_process process;
    rk_test_run(&process, 1, TROUBLES("chatters", "mispredicts", "--seed", "2", "--timeout", "99"));
    assert_mentions(process.out, "mispredicts\n  dp=2 ", "FAIL",
                    "FAILED mispredicts on dp=2, faulty variant", "expected deadlock, found error",
                    "  rankle repro mispredicts --topology dp=2 --seed 2 --timeout 99\n",
                    "8 cells: 7 pass, 1 fail");
    rk_test_run(&process, 1, TROUBLES("lacks-a-reference"));
    assert_mentions(process.out, "ERROR", "no model today", "0 pass, 0 fail, 4 error");
}

static void a_skip_is_stored_and_counts_for_nothing(void **state) {
    rk_test_process process;
    rk_test_run(&process, 3, TROUBLES("chatters", "--topology", "pp=2"));
    assert_mentions(process.err, "no cell ran");
    assert_rows(DATABASE, "SELECT DISTINCT verdict, message FROM results",
                "skip|no pipelines here");
    rk_test_run(&process, 0, TROUBLES("chatters", "--topology", "pp=2", "--topology", "dp=1"));
    assert_mentions(process.out, "skipped chatters on pp=2", "2 pass, 0 fail, 2 skip");
}

static void colour_needs_a_terminal_and_no_objection(void **state) {
    rk_test_process process;
    rk_test_command command = {RUN(A_HANG, "--topology", "pp=2"), .on_terminal = true};
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "\r[==========          ] 1/2", "\033[32mshown: deadlock");
    command.no_color = "1";
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "] 1/2", "shown: deadlock");
    assert_int_equal(rk_test_occurrences(process.out, "\033"),
                     rk_test_occurrences(process.out, "\033[K")); // which only erases the line
}

static void a_crash_or_an_endless_loop_costs_one_cell(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                TROUBLES("chatters", "crashes", "spins", "--timeout", "2", "-j", "1", "--json"));
    assert_rows(
        DATABASE,
        "SELECT case_name, finding_kind FROM results WHERE finding_kind NOT NULL ORDER BY 1",
        "chatters|error\ncrashes|crash\nspins|timeout");
    assert_mentions(process.err, "chatter\n", "12 cells: 12 pass");
    json_t *lines = rk_test_json_lines(process.out); // with none of the chatter
    assert_int_equal(json_array_size(lines), 12);
    json_decref(lines);
}

static void a_signal_keeps_the_finished_cells_and_leaves_no_worker(void **state) {
    const int signals[] = {SIGINT, SIGTERM, SIGKILL};
    for (int i = 0; i < RK_LENGTH(signals); i++) {
        rk_test_process process;
        rk_test_start(&process,
                      TROUBLES("chatters", "spins", "--timeout", "9999", "-j2", "--json"));
        rk_test_await_lines(&process, 7); // all but the one that spins
        assert_int_equal(kill(process.id, signals[i]), 0);
        rk_test_finish(&process, -signals[i]);
        if (signals[i] == SIGKILL) // the orphans have gone too, but init may not have reaped them
            continue;
        assert_true(kill(-process.id, 0) != 0 && errno == ESRCH);
        assert_mentions(process.err, "interrupted; 7 cells stored");
    }
    assert_rows(DATABASE, "SELECT count(*) FROM results GROUP BY run_id", "7\n7\n7");
    assert_rows(DATABASE, "SELECT count(finished_at) FROM shards", "0");
}

static void a_cell_that_cannot_be_stored_is_not_printed(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0, TROUBLES("crashes", "--variant", "fixed"));
    rk_test_query(DATABASE, "CREATE TRIGGER no_room BEFORE INSERT ON cells "
                            "BEGIN SELECT raise(ABORT, 'no room'); END");
    rk_test_run(&process, 2, TROUBLES("crashes", "--variant", "fixed", "--json"));
    assert_mentions(process.err, "rankle.db", "no room");
    assert_string_equal(process.out, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_plain_run_replays_every_case_and_stores_it),
        FOLDER_TEST(json_has_the_fields_of_a_cell_and_its_finding),
        FOLDER_TEST(options_choose_the_cells_and_workers_change_nothing),
        FOLDER_TEST(a_failure_or_an_error_exits_with_1),
        FOLDER_TEST(a_skip_is_stored_and_counts_for_nothing),
        FOLDER_TEST(colour_needs_a_terminal_and_no_objection),
        FOLDER_TEST(a_crash_or_an_endless_loop_costs_one_cell),
        FOLDER_TEST(a_signal_keeps_the_finished_cells_and_leaves_no_worker),
        FOLDER_TEST(a_cell_that_cannot_be_stored_is_not_printed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
