// The page as its reader meets it: real reports, in a real browser.
#include "harness/tests/program.h"
#include "reports/html/tests/browser.h"
#include "reports/tests/command_runs.h"

#define DATABASE rk_test_path(state, "rankle.db").text
#define PAGE rk_test_path(state, "report.html").text

#define A_HANG "pipeline-receive-before-drain"
#define UNSORTED "pipeline-inputs-unsorted"
#define SYNCBN "syncbn-gathers-on-default-group"
#define ENTRY(name, topology) "#grid a[href^='#case=" name "&topology=" topology "&']"

#define assert_focus(selector) assert_count(selector ":focus", 1)

#define RUN(...) run(state, false, WORDS("run", __VA_ARGS__))
#define RUN_TEST_CASES(...) run(state, true, WORDS("run", __VA_ARGS__))
static void run(void **state, bool test_cases, const char *const *arguments) {
    rk_test_process process;
    rk_test_run(&process, 0, (rk_test_command){arguments, test_cases, .folder = *state});
}

#define REPORT(status, ...)                                                                        \
    report(state, status, WORDS("report", "--out", "report.html", "--format", __VA_ARGS__))
static void report(void **state, int status, const char *const *arguments) {
    rk_test_process process;
    rk_test_run(&process, status, (rk_test_command){arguments, .folder = *state});
}

// Since run 1, a cell has failed, one is skipped, one has gone, and SQLite has been upgraded.
static void report_a_regression(void **state) {
    RUN(A_HANG, UNSORTED, SYNCBN);
    RUN(A_HANG, UNSORTED, SYNCBN);
    rk_test_query(DATABASE,
                  "UPDATE cells SET verdict = 'fail', reason = 'staged' WHERE run_id = 2 AND "
                  "  case_name = '" UNSORTED "' AND topology = 'pp=2' AND variant = 'fixed';"
                  "UPDATE cells SET verdict = 'skip', reason = 'no room' WHERE run_id = 2 AND "
                  "  case_name = '" SYNCBN "' AND topology = 'dp=4' AND variant = 'faulty';"
                  "DELETE FROM cells WHERE run_id = 2 AND "
                  "  case_name = '" SYNCBN "' AND topology = 'dp=2' AND variant = 'fixed';"
                  "UPDATE runs SET planned_cells = planned_cells - 1 WHERE id = 2;"
                  "UPDATE environment SET value = '9.9' WHERE run_id = 2 AND name = 'sqlite'");
    REPORT(1, "html", "--baseline", "1");
}

static void assert_nothing_overflows(void) {
    assert_value("[document.documentElement, document.querySelector('dialog')]"
                 ".map((box) => box.scrollWidth - box.clientWidth)",
                 "0,0");
}

static void a_clean_run_says_so_in_light_and_dark(void **state) {
    RUN(A_HANG);
    REPORT(0, "html");
    rk_test_visit(PAGE, "", DESKTOP);
    assert_text(".good h1", "Run 1 has passed");
    assert_text(".tally", "8 cells: 8 pass, 0 fail");
    assert_text("#legend button", "failed 0\nskipped 0\nshown 3\nhidden 1\nclean 4");
    assert_count("#changes details, select, #changed, dialog", 0);
    assert_count(".entry", 4);

    rk_test_prefer_scheme("dark");
    assert_value("getComputedStyle(document.body).backgroundColor", "rgb(19, 21, 24)");
    rk_test_prefer_scheme("light");
    assert_value("getComputedStyle(document.body).backgroundColor", "rgb(255, 255, 255)");
}

static void a_regression_is_told_on_the_first_screen(void **state) {
    report_a_regression(state);
    rk_test_visit(PAGE, "", DESKTOP);
    assert_text(".bad h1", "Run 2 has regressed against run 1");
    assert_text("#verdict button", "1 newly failing\n1 newly skipped\n1 missing");
    assert_mentions(rk_test_text_of("#newly_failing"), UNSORTED, "pp=2 fixed", "was clean",
                    "failed", "staged");
    assert_mentions(rk_test_text_of("#differences tbody tr"), "sqlite", "9.9");
    assert_count("#differences tbody tr", 1);
    assert_value("byId('changes').getBoundingClientRect().bottom < innerHeight", "true");

    rk_test_click("#newly_failing a");
    assert_mentions(rk_test_text_of(".outcome h3"), "Failed Staged", "In run 1: clean");
}

static void every_state_has_a_shape_of_its_own(void **state) {
    report_a_regression(state);
    rk_test_visit(PAGE, "", DESKTOP);
    assert_value("new Set(STATE_NAMES.map((state) => mark(state).innerHTML)).size", "9");
    assert_count(ENTRY(UNSORTED, "pp=2") " [data-state=shown] + [data-state=failed]", 1);
    assert_count(".entry[aria-label='dp=4: faulty skipped, fixed clean']", 1);
}

static void search_and_filters_narrow_the_grid_and_survive_in_the_url(void **state) {
    report_a_regression(state);
    rk_test_visit(PAGE, "", DESKTOP);
    rk_test_press("/");
    rk_test_type("DEADLOCK afab");
    assert_text("#grid h4, .entry", A_HANG "\npp=2,accum=3,schedule=afab");
    assert_text("#matches b", "Matches: 1 of 28 cells.");
    rk_test_type(" nowhere");
    assert_count(".entry", 0);
    rk_test_click("#matches button");
    assert_count(".entry", 14);

    rk_test_click("#changed");
    assert_text(".entry", "pp=2\ndp=2\ndp=4");
    rk_test_click("#legend [value=failed]");
    rk_test_click("#legend [value=skipped]");
    assert_text(".entry", "pp=2\ndp=4");
    assert_value("location.hash", "#changed=yes&states=failed,skipped");

    rk_test_visit(PAGE, "#family=sync-batchnorm&states=failed,skipped", DESKTOP);
    assert_text(".entry", "dp=4");
    assert_text("#legend [aria-pressed=true]", "failed 1\nskipped 1");
}

static void families_have_totals_and_are_folded_where_all_is_well(void **state) {
    RUN(A_HANG, UNSORTED, SYNCBN);
    rk_test_query(DATABASE,
                  "UPDATE cells SET verdict = 'fail', reason = 'staged' WHERE "
                  "  case_name = '" SYNCBN "' AND topology = 'dp=4' AND variant = 'fixed';"
                  "UPDATE cells SET verdict = 'skip', reason = 'no room' WHERE "
                  "  case_name = '" A_HANG "' AND topology = 'pp=2' AND variant = 'faulty'");
    REPORT(1, "html");
    rk_test_visit(PAGE, "", PHONE);
    assert_text(".family h3", "sync-batchnorm 1 case\npipeline 2 cases");
    assert_mentions(rk_test_text_of(".family summary .counts"), "1 failed", "\n1 skipped", "clean");
    assert_text("#grid h4", SYNCBN);
    assert_nothing_overflows();

    rk_test_evaluate("document.querySelector('[data-family=pipeline] summary').focus()");
    rk_test_press("Enter");
    assert_text("#grid h4", SYNCBN "\n" UNSORTED "\n" A_HANG);

    rk_test_visit(PAGE, "#states=shown", DESKTOP);
    assert_count(".family[open]", 2);
    rk_test_click("#matches button");
    assert_count(".family[open]", 1);

    rk_test_visit(PAGE, "#case=" A_HANG, DESKTOP);
    assert_count(".family[open]", 2);

    // A link to a text is found and revealed as the browser's own search does it.
    rk_test_visit(PAGE, "#:~:text=schedule%3Dafab", DESKTOP);
    rk_test_evaluate("(async (family) => {"
                     "  for (let frames = 0; frames < 1000 && !family.open; frames++)"
                     "    await new Promise(requestAnimationFrame);"
                     "})(document.querySelector('[data-family=pipeline]'))");
    assert_count(ENTRY(A_HANG, "pp=2,accum=3,schedule=afab"), 1);
}

static void a_case_without_a_faulty_variant_has_one_mark(void **state) {
    RUN(A_HANG, UNSORTED, "--topology", "pp=2");
    rk_test_query(DATABASE,
                  "DELETE FROM cells WHERE case_name = '" A_HANG "' AND variant = 'faulty';"
                  "UPDATE runs SET planned_cells = 3");
    REPORT(0, "html");
    rk_test_visit(PAGE, "", DESKTOP);
    assert_count(ENTRY(UNSORTED, "pp=2") " .mark", 2);
    assert_count(".entry[aria-label='pp=2: fixed clean'] .mark", 1);
}

static void the_keyboard_opens_and_closes_a_cell(void **state) {
    RUN(A_HANG);
    REPORT(0, "html");
    for (int width = PHONE; width <= DESKTOP; width += DESKTOP - PHONE) {
        rk_test_visit(PAGE, "#search=afab", width);
        for (int tabs = 0; tabs < 20 && !rk_test_count_of(".entry:focus"); tabs++)
            rk_test_press("Tab");
        rk_test_press("Enter");
        assert_text("#detail-title:focus", A_HANG " pp=2,accum=3,schedule=afab");
        assert_count("dialog:modal", width == PHONE);
        assert_nothing_overflows();
        rk_test_press("Escape");
        assert_count("dialog", 0);
        assert_focus(".entry");
        assert_value("location.hash", "#search=afab");
    }
}

static void an_entry_shows_its_worst_seed_and_offers_the_others(void **state) {
    RUN(A_HANG, "--topology", "pp=2", "--seeds", "3", "--timeout", "5");
    rk_test_query(DATABASE, "UPDATE cells SET verdict = 'fail', reason = 'staged' "
                            "WHERE variant = 'fixed' AND seed = 1");
    REPORT(1, "html");
    rk_test_visit(PAGE, "", DESKTOP);
    rk_test_click(".entry[data-state=failed]");
    assert_text(".picker [aria-current]", "1 : failed");
    assert_count(".source a[href^='https://github.com/huggingface/nanotron/']", 1);

    rk_test_click(".picker a[href*='faulty'][href$='seed=2']");
    assert_focus(".picker [aria-current]");
    rk_test_click(".replay button");
    assert_value("navigator.clipboard.readText()",
                 "rankle repro " A_HANG " --topology pp=2 --seed 2 --timeout 5");

    rk_test_evaluate("new Promise((done) => { onhashchange = done; history.back(); })");
    assert_text(".picker [aria-current]", "1 : failed");
}

static void a_deadlock_is_drawn_as_a_cycle(void **state) {
    RUN(A_HANG, "--topology", "pp=2");
    REPORT(0, "html");
    rk_test_visit(PAGE, "#case=" A_HANG "&variant=faulty", PHONE);
    assert_mentions(rk_test_text_of(".finding"), "deadlock in step 0", "rank 0 waits for rank 1");
    assert_text("figcaption b", "The cycle: rank 0 → 1 → 0.");
    assert_count(".wait.cycle .head", 2);
    assert_count(".operation.blamed.pending", 2);
    assert_mentions(rk_test_text_of(".blame tbody tr"), "rank 0 rank 1 receive i64[10]",
                    A_HANG ".c:", "\nrank 1 rank 0 receive i64[10]");
    assert_value("[...document.querySelectorAll('.wait, .operation.blamed')]"
                 ".map((shape) => shape.getBoundingClientRect())"
                 ".every(({ left, right }) => left > 0 && right < innerWidth)",
                 "true");

    rk_test_click(".picker a[href*='fixed']");
    assert_count(".wait, .blamed", 0);
    assert_true(rk_test_count_of(".message .head") > 0);
}

static void a_mismatch_is_drawn_in_one_column_with_its_difference(void **state) {
    RUN_TEST_CASES("disagrees", "--topology", "dp=3");
    REPORT(0, "html");
    rk_test_visit(PAGE, "#case=disagrees&variant=faulty", DESKTOP);
    assert_count(".operation.blamed", 3);
    assert_value("distinct([...document.querySelectorAll('.operation.blamed circle')],"
                 "         (dot) => dot.getAttribute('cx')).length",
                 "1");
    assert_count(".unequal", 2);
    assert_text(".blame tbody th", "ranks 0, 2\nrank 1");
    assert_text(".blame mark", "2\n3");
}

// A letter is a meeting. In upper case it is a send, and with "!" it is blamed.
static const char *columns_of(const char *ranks) {
    return rk_test_evaluate(
        "arrange({ ranks: '%s'.split(' ').map((rank) => ({"
        "  operations: rank.match(/\\w!?/g).map(([letter, bang]) => ({"
        "    meets: letter.toLowerCase(), op: letter < 'a' ? 'send' : 'other', blamed: bang,"
        "  })),"
        "})) }).rows.map((nodes) => nodes.map((node) => node.column).join('')).join(' ')",
        ranks);
}

static void counterparts_share_a_column_unless_their_orders_cross(void **state) {
    RUN(A_HANG, "--topology", "dp=1");
    REPORT(0, "html");
    rk_test_visit(PAGE, "", DESKTOP);
    assert_string_equal(columns_of("abc ac c"), "012 02 2");
    assert_string_equal(columns_of("Ab Ba Cd Dc"), "01 01 01 01");
    assert_string_equal(columns_of("abc bac c"), "012 012 2");
    assert_string_equal(columns_of("x! aby!"), "2 012");
}

static void a_slowdown_is_told_with_its_history(void **state) {
    for (int i = 0; i < 3; i++)
        RUN(A_HANG, "--topology", "dp=1", "--repeat", "7");
    rk_test_query(DATABASE, "UPDATE cells SET seconds = 0.1 + sample / 1e6;"
                            "UPDATE cells SET seconds = 2 * seconds "
                            "WHERE run_id = 3 AND variant = 'fixed'");
    REPORT(1, "html", "--baseline", "2");
    rk_test_visit(PAGE, "", DESKTOP);
    assert_text("#slower a", "dp=1 fixed 100 ms → 200 ms (×2.00)");
    rk_test_click("#slower a");
    assert_text(".history text", "100 ms\nrun 1\n200 ms\nrun 3");
    assert_count(".history circle", 3);
}

#define HOSTILE "</script><!--<img src=x onerror=alert(1)>\"/*SCRIPT*/&amp;"

static void hostile_text_stays_text(void **state) {
    RUN(A_HANG, "--topology", "pp=2");
    rk_test_query(
        DATABASE,
        "CREATE TEMP VIEW hostile AS SELECT '" HOSTILE "' || hex(zeroblob(50));"
        "UPDATE cases SET name = '__proto__', source = 'javascript:alert(1)',"
        "  family = (SELECT * FROM hostile), summary = (SELECT * FROM hostile);"
        "UPDATE cells SET case_name = '__proto__', topology = 'it''s $(x) #&', verdict = 'fail',"
        "  reason = (SELECT * FROM hostile),"
        "  finding = json_set(finding, '$.message', (SELECT * FROM hostile));"
        "UPDATE timelines SET timeline = replace(timeline, 'i64', '<img src=x>');"
        "UPDATE shards SET host = (SELECT * FROM hostile), command = (SELECT * FROM hostile);"
        "UPDATE environment SET value = (SELECT * FROM hostile)");
    REPORT(1, "html");
    rk_test_visit(PAGE, "", PHONE);
    assert_mentions(rk_test_text_of("#failing, #grid, #environment"), HOSTILE, "\n", HOSTILE, "\n",
                    HOSTILE);
    assert_nothing_overflows();

    rk_test_click(".entry");
    assert_mentions(rk_test_text_of(".finding"), HOSTILE);
    assert_mentions(rk_test_text_of(".blamed .label"), "<img src=x>");
    assert_text(".source", "Source: javascript:alert(1)");
    assert_text(".replay code", "rankle repro __proto__ --topology 'it'\\''s $(x) #&' --seed 0");
    assert_value("document.querySelectorAll('img, .source a').length", "0");
    assert_nothing_overflows();
}

static void a_command_is_replayed_by_its_own_line(void **state) {
    RUN(A_HANG, "--topology", "dp=2", "--timeout", "9");
    rk_test_query(DATABASE, "UPDATE cases SET replay = 'rankle exec --world {world} -- a {world}'");
    REPORT(0, "html");
    rk_test_visit(PAGE, "", DESKTOP);
    rk_test_click(".entry");
    assert_text(".replay code", "rankle exec --world 2 --timeout 9 -- a {world}");

    rk_test_query(DATABASE, "UPDATE cases SET replay = replay || ' $''b\\n   --c''';"
                            "UPDATE cells SET topology = 'dp=2' || char(10, 39)");
    REPORT(0, "html");
    rk_test_visit(PAGE, "", DESKTOP);
    rk_test_click(".entry");
    assert_value("document.querySelector('.replay code').textContent",
                 "rankle exec --world $'2\\012\\047' --timeout 9 -- a {world} $'b\\n   --c'");
}

static void what_was_not_checked_is_told_and_never_clean(void **state) {
    rk_result results[] = {rk_test_command_cell("a", "one,two", NULL),
                           rk_test_command_cell("b", "one,two", NULL),
                           rk_test_command_cell("c", "one,two", NULL)};
    rk_test_store_run(DATABASE, results, 3, NULL);
    results[0] = rk_test_command_cell("a", "one,two", "two: only some");
    results[1] = rk_test_command_cell("b", "", "one: <img src=x>; two: <img src=x>");
    results[2] = rk_test_command_cell("c", "", results[1].not_checked);
    rk_test_store_run(DATABASE, results, 3, NULL);
    REPORT(0, "html");
    rk_test_visit(PAGE, "", PHONE);
    assert_text(".warning .note", "2 cells passed although no check applied to them.");
    assert_text("#coverage :is(a, .coverage b, dd)",
                "b dp=2 fixed\nc dp=2 fixed\nNo check applied\none, two: <img src=x>\n"
                "a dp=2 fixed\none, two (in part)\ntwo: only some");
    assert_count(".entry[data-state=unchecked]", 2);
    assert_count(".entry[data-state=clean]", 1);
    assert_nothing_overflows();

    REPORT(1, "html", "--baseline", "1");
    rk_test_visit(PAGE, "", DESKTOP);
    assert_mentions(rk_test_text_of("#newly_unchecked.regression .what"), "was clean, now",
                    "unchecked:", "one: <img src=x>; two: <img src=x>");
    assert_count("#newly_partial:not(.regression)", 1);
    rk_test_click("#coverage a");
    assert_text(".outcome dd", "one, two: <img src=x>\none, two");
    assert_value("document.querySelectorAll('img').length", "0");
}

static void ten_thousand_cells_are_rendered_on_request(void **state) {
    RUN(A_HANG, "--topology", "pp=2");
    rk_test_query(DATABASE,
                  "CREATE TEMP TABLE pair AS SELECT * FROM cells;"
                  "DELETE FROM cells;"
                  "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 4999) "
                  "INSERT INTO cells (run_id, shard, case_name, variant, topology, backend, device,"
                  "                   seed, sample, verdict, unchecked, seconds) "
                  "SELECT run_id, shard, 'case-' || (i / 500), variant, 'dp=' || (i % 500 + 1),"
                  "       backend, device, seed, sample, iif(i = 498, 'fail', 'pass'), 0, seconds "
                  "FROM pair, n;"
                  "UPDATE runs SET planned_cells = 10000");
    REPORT(1, "html");
    rk_test_visit(PAGE, "", PHONE);
    assert_count(".entry", 10 * 11);
    assert_mentions(rk_test_text_of(".entry"), "dp=499\ndp=1\ndp=2\n");
    rk_test_click(".entries .more button");
    assert_count(".entry", 9 * 11 + 500);
    assert_text(".entry:focus", "dp=11");
    assert_nothing_overflows();
}

static void warnings_are_listed_and_compared(void **state) {
    rk_result result = rk_test_command_cell("a", "data", NULL);
    for (int run = 1; run <= 2; run++) {
        rk_test_store_run(DATABASE, &result, 1, NULL);
        rk_test_add_warning(DATABASE, run, "a", run == 1 ? "earlier" : "later");
    }
    REPORT(0, "html", "--baseline", "1");
    rk_test_visit(PAGE, "", PHONE);
    assert_text(".warning .note", "1 cell has warnings.");
    assert_text("#new_warnings .what", "later");
    assert_value("document.querySelector('#gone_warnings .what').textContent", "earlier");
    assert_text("#warnings .warned > *", "New warning: later in step 4\nlater <seen>.");
    rk_test_click(".entry[data-warned]");
    assert_mentions(rk_test_text_of(".outcome"), "but there are warnings", "later <seen>.",
                    "No longer warned of: earlier");
    assert_nothing_overflows();
}

static void a_comparison_is_plotted_on_a_log_scale(void **state) {
    rk_result results[] = {rk_test_command_cell("a", NULL, NULL),
                           rk_test_command_cell("b", NULL, NULL)};
    results[0].comparison = "{\"commands\":[\"one\",\"<two>\"],\"steps\":[4,5,6],\"series\":["
                            "{\"module\":\"stem\",\"what\":\"input\",\"ratios\":[0,null,0.1]},"
                            "{\"module\":\"head\",\"what\":\"weight\",\"ratios\":[0.5,100,1e12]}],"
                            "\"first\":{\"step\":5,\"series\":1}}";
    results[1].comparison = "{\"commands\":[],\"steps\":[],\"series\":[],\"first\":null}";
    rk_test_store_run(DATABASE, results, 2, NULL);
    REPORT(0, "html");
    rk_test_visit(PAGE, "", PHONE);
    assert_text("figcaption b", "The runs first part in step 5, at head weight.");
    assert_mentions(rk_test_text_of(".comparison"), "<two>", "head weight", "parts in step 5",
                    "stem input", "at most 0.1", "Nothing was compared.");
    assert_value("[...document.querySelectorAll('.tick, .tolerance')].map((g) => g.textContent)",
                 "0,0.1,1,10,100,\u221e");
    assert_value("document.querySelector('.tolerance line').getAttribute('y1')", "142");
    assert_value("[...document.querySelectorAll('.lines path')].map((p) => p.getAttribute('d'))",
                 "M2.00 222.0M98.00 182.0,M2.00 222.0h0M98.00 182.0h0,"
                 "M2.00 154.0L50.00 62.0L98.00 22.0");
    assert_count(".parting circle[cx='50%'][cy='62']", 1);
    rk_test_click(".modules li:last-child div");
    assert_count(".lines .chosen:not(.first)", 1);
    rk_test_click("#comparisons a");
    assert_count("dialog .plot", 1);
    assert_nothing_overflows();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_clean_run_says_so_in_light_and_dark),
        FOLDER_TEST(a_regression_is_told_on_the_first_screen),
        FOLDER_TEST(every_state_has_a_shape_of_its_own),
        FOLDER_TEST(search_and_filters_narrow_the_grid_and_survive_in_the_url),
        FOLDER_TEST(families_have_totals_and_are_folded_where_all_is_well),
        FOLDER_TEST(a_case_without_a_faulty_variant_has_one_mark),
        FOLDER_TEST(the_keyboard_opens_and_closes_a_cell),
        FOLDER_TEST(an_entry_shows_its_worst_seed_and_offers_the_others),
        FOLDER_TEST(a_deadlock_is_drawn_as_a_cycle),
        FOLDER_TEST(a_mismatch_is_drawn_in_one_column_with_its_difference),
        FOLDER_TEST(counterparts_share_a_column_unless_their_orders_cross),
        FOLDER_TEST(a_slowdown_is_told_with_its_history),
        FOLDER_TEST(hostile_text_stays_text),
        FOLDER_TEST(a_command_is_replayed_by_its_own_line),
        FOLDER_TEST(what_was_not_checked_is_told_and_never_clean),
        FOLDER_TEST(warnings_are_listed_and_compared),
        FOLDER_TEST(a_comparison_is_plotted_on_a_log_scale),
        FOLDER_TEST(ten_thousand_cells_are_rendered_on_request),
    };
    return cmocka_run_group_tests(tests, rk_test_browser_open, rk_test_browser_close);
}
