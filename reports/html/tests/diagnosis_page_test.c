// The page of `rankle diagnose` as its reader meets it, in a real browser.
#include <stdlib.h>
#include <string.h>

#include "harness/cli/diagnosis_page.h"
#include "harness/diagnose/tests/synthetic_dumps.h"
#include "reports/html/tests/browser.h"

#define PAGE rk_test_path(state, "hang.html").text

#define GROUP(name, ranks) "\"" name "\":{\"ranks\":\"" ranks "\"}"
#define OPEN_IN(group) "scheduled " group " 1 [[4]] [[4]] nccl:all_reduce"

static void visit(void **state, int width) {
    rk_test_visit(PAGE, "", width);
    // The arrows are drawn once the boxes have their places.
    rk_test_evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
    assert_value("document.documentElement.scrollWidth - document.documentElement.clientWidth",
                 "0");
}

static void diagnose(void **state, int status, const char *dumps) {
    rk_test_process process;
    RANKLE(&process, status, "diagnose", dumps, "--out", PAGE);
    visit(state, DESKTOP);
}

// Each rank's entries are as rk_test_dump takes them.
#define DIAGNOSE(status, config, ...)                                                              \
    diagnose_dumps(state, status, config, (const char *const[]){__VA_ARGS__},                      \
                   RK_LENGTH(((const char *const[]){__VA_ARGS__})))
static void diagnose_dumps(void **state, int status, const char *config, const char *const *ranks,
                           int world) {
    for (int rank = 0; rank < world; rank++) {
        if (!ranks[rank])
            continue;
        char *dump = rk_test_dump(config, ranks[rank]);
        rk_test_write_file(rk_test_path(state, rk_label_of("rank_%d.json", rank).text).text, dump,
                           strlen(dump));
        free(dump);
    }
    diagnose(state, status, *state);
}

// The log lies in the page's folder, which is the input.
static void diagnose_log(void **state, int status, const char *log) {
    rk_test_write_file(rk_test_path(state, "job.log").text, log, strlen(log));
    diagnose(state, status, *state);
}

// Closes the snapshot.
static void diagnose_snapshot(void **state, rk_snapshot *snapshot) {
    rk_diagnosis diagnosis;
    rk_error error;
    const char *input = "-";
    assert_int_equal(rk_diagnose(snapshot, &diagnosis, &error), RK_OK);
    assert_int_equal(rk_save_diagnosis_page(PAGE, &(rk_words){.items = &input, .count = 1},
                                            snapshot, &diagnosis, &error),
                     RK_OK);
    rk_diagnosis_close(&diagnosis);
    rk_snapshot_close(snapshot);
    visit(state, DESKTOP);
}

// As they are on the screen: the headings of the boxes that each line starts and ends at.
static void assert_arrows(const char *arrows) {
    assert_value(
        "[...document.querySelectorAll('.graph .line')].map((line) =>"
        "  [0, line.getTotalLength()].map((length) => {"
        "    const { x, y } = line.getPointAtLength(length);"
        "    return [...document.querySelectorAll('.box')].find((box) =>"
        "      Math.abs(box.offsetLeft + box.offsetWidth / 2 - x) < box.offsetWidth / 2 + 8"
        "      && Math.abs(box.offsetTop + box.offsetHeight / 2 - y) < box.offsetHeight / 2"
        "    ).querySelector('b, button').textContent;"
        "  }).join(' > ')).sort().join('; ')",
        arrows);
}

static void a_chain_of_waits_is_drawn_to_its_suspect(void **state) {
    DIAGNOSE(1, GROUP("1", "[0, 1]") "," GROUP("2", "[1, 2, 3]") "," GROUP("3", "[3]"), "",
             OPEN_IN("1"), OPEN_IN("2"), "completed 3 1 [[4]] [[4]] nccl:barrier;" OPEN_IN("2"));
    for (int width = PHONE; width <= DESKTOP; width += DESKTOP - PHONE) {
        visit(state, width);
        assert_text(".bad h1", "Deadlock: rank 0 is the suspect");
        assert_mentions(rk_test_text_of("#suspects"), "Rank 0",
                        "Never called collective 1 of group 1", "Only waiting for it: ranks 1–3.");
        assert_text(".graph h3", "Suspects\n1 wait away\n2 waits away");
        assert_arrows("Rank 1 > Rank 0; Ranks 2, 3 > Rank 1");
        assert_text("#legend .who", "1 suspected\n1 waiting\n2 waiting through others");
        assert_text("#groups > .rows .groups li", "group 1 0 1\ngroup 2 1 2 3");
        assert_text("#groups > .rows [data-look=suspect]", "0");
    }
    rk_test_click("#groups summary");
    assert_text("details .groups li", "group 3 3");
    rk_test_click("#map text:nth-of-type(2)");
    assert_mentions(rk_test_text_of("#chosen"), "Rank 1", "Waited for rank 0",
                    "A member of group 1, group 2.");
}

static void a_cycle_is_drawn_apart_from_those_that_wait_for_it(void **state) {
    DIAGNOSE(1,
             GROUP("1", "[0, 1]") "," GROUP("2", "[1, 2]") "," GROUP("3", "[0, 2]") "," //
             GROUP("4", "[2, 3]"),
             OPEN_IN("1"), OPEN_IN("2"), OPEN_IN("3"), OPEN_IN("4"));
    assert_text("h1", "Deadlock: ranks wait in a cycle");
    assert_text(".graph h3", "Waiting for each other\n1 wait away");
    assert_arrows("Rank 0 > Rank 1; Rank 1 > Rank 2; Rank 2 > Rank 0; Rank 3 > Rank 2");
    assert_count(".at-fault", 3);
}

static void the_sides_of_a_mismatch_are_joined(void **state) {
    diagnose(state, 1, DUMP_SETS "all_reduce_shape_mismatch");
    assert_text("h1", "Collective mismatch: rank 0 is the suspect");
    assert_text(".clause",
                "Collective 6 of group 0 (default) differs in size.\n"
                "Rank 0 posted all_reduce i64[4] at all_reduce_shape_mismatch.py:28.\n"
                "Ranks 1-3 posted all_reduce i64[3] at all_reduce_shape_mismatch.py:28.\n"
                "The dumps do not say which side is wrong.");
    assert_arrows("Ranks 1–3 > Rank 0");
    assert_count(".mismatch .head", 0);

    DIAGNOSE(1, GROUP("0", "[0, 1]"), OPEN_IN("0"), "scheduled 0 1 [[5]] [[5]] nccl:all_reduce");
    assert_text("h1", "Collective mismatch, with no rank to suspect");
    assert_arrows("Rank 1 > Rank 0");
}

static void without_a_finding_nobody_is_marked(void **state) {
    diagnose(state, 0, DUMP_SETS "healthy_subgroups");
    assert_text(".good h1", "No fault found");
    assert_text("h2", "Ranks\nGroups\nNot seen");

    DIAGNOSE(0, GROUP("0", "[0, 1]"), OPEN_IN("0"), OPEN_IN("0"));
    assert_text(".warning h1", "Operations are open, and no culprit is to be seen");
    assert_text("#legend", "2 in an open operation");
    assert_mentions(rk_test_text_of("#next-time code"), "TORCH_NCCL_ENABLE_TIMING=1\n",
                    "NCCL_DEBUG_SUBSYS=INIT,COLL,NET");
}

static void a_rank_without_a_dump_is_not_drawn_as_idle(void **state) {
    DIAGNOSE(1, GROUP("0", "[0, 1, 2]") "," GROUP("1", "[0, 1]"), OPEN_IN("1"), "", NULL);
    assert_text("#legend .who", "1 suspected\n1 waiting\n1 not known");
    assert_mentions(rk_test_text_of("#ranks .rows"), "Rank 2", "Left no dump.");
}

static void a_log_that_does_not_decide_says_what_to_set(void **state) {
    diagnose_log(state, 1,
                 "[E ProcessGroupNCCL.cpp:828] [Rank 1] Watchdog caught collective operation "
                 "timeout: WorkNCCL(SeqNum=77, OpType=ALLREDUCE, Timeout(ms)=1800000) ran for "
                 "1800500 milliseconds before timing out.\n");
    assert_text("h1", "Timeout, with no rank to suspect");
    assert_text(".groups li > .aside", "an unnamed group");
    assert_mentions(rk_test_text_of("#next-time code"), "\npy-spy dump --pid PID\n");

    diagnose_log(state, 0, "node0:41:41 [0] NCCL INFO cudaDriverVersion 12020\n");
    assert_text(".warning h1", "No fault found in the logs");
    assert_text(".clause", "A job can hang and log nothing until it times out.");
}

static void an_error_needs_no_ranks_and_its_text_stays_text(void **state) {
    rk_snapshot snapshot = rk_empty_snapshot();
    rk_snapshot_failure failure = {
        .rank = -1,
        .what = "raised a; b </script><img src=x> <!-- /*SCRIPT*/ \x1b[2J \xff \xe2\x80\xae"};
    assert_true(RK_PUSH(&snapshot.failures, failure));
    diagnose_snapshot(state, &snapshot);
    assert_text("h1", "Error, with no rank to suspect");
    assert_mentions(rk_test_text_of("#verdict"), "standard input",
                    "raised a; b </script><img src=x> <!-- /*SCRIPT*/ ?[2J ? ?");
    assert_count("img, #suspects, #waits, #ranks, #groups", 0);
}

static void ranks_within_a_group_are_not_called_global(void **state) {
    rk_snapshot snapshot = rk_empty_snapshot();
    snapshot.has_group_ranks = true;
    assert_true(rk_widen_world(&snapshot, 2));
    assert_true(RK_PUSH(&snapshot.failures, (rk_snapshot_failure){.rank = 1, .what = "raised"}));
    diagnose_snapshot(state, &snapshot);
    assert_text("h1", "Error: rank 1 of the group is the suspect");
    assert_mentions(rk_test_text_of(".note"), "numbered within their group");
}

static void a_large_world_makes_a_small_page(void **state) {
    enum { WORLD = 16384, STRIDE = 128 };
    rk_snapshot snapshot = rk_empty_snapshot();
    assert_true(rk_widen_world(&snapshot, WORLD));
    assert_true(RK_PUSH(&snapshot.failures, (rk_snapshot_failure){.rank = 9001, .what = "raised"}));
    for (int first = 0; first < STRIDE; first++) {
        rk_snapshot_group group = {.purpose = "<b>dp</b>"};
        rk_text_append(group.name, sizeof group.name, "%d", first);
        for (int rank = first; rank < WORLD; rank += STRIDE)
            assert_true(RK_PUSH(&group.members, rank));
        assert_true(RK_PUSH(&snapshot.groups, group));
    }
    diagnose_snapshot(state, &snapshot);
    assert_value("byId('data').textContent.length < 10000", "true");
    assert_value("document.querySelectorAll('*').length < 300", "true");
    assert_text("#groups h3", "<b>dp</b>");
    assert_text(".groups li:first-child", "group 41 ranks 41, 169, …, 16297, with 9001");
    for (int width = PHONE; width <= DESKTOP; width += DESKTOP - PHONE) {
        visit(state, width);
        assert_text(".key > .aside:not(label)", width == PHONE ? "A cell stands for 4 ranks." : "");
        rk_test_click("#map [data-look=suspect]");
        assert_text("#chosen b", "Rank 9001");
    }
    visit(state, DESKTOP);
    rk_test_click(".key input");
    rk_test_type("16383");
    assert_mentions(rk_test_text_of("#chosen"), "Rank 16383", "A member of group 127");
    rk_test_type("0");
    assert_text("#chosen", "");
}

static void a_long_column_is_folded_until_it_is_asked_for(void **state) {
    DIAGNOSE(1,
             GROUP("1", "[0, 1]") "," GROUP("2", "[0, 2]") "," GROUP("3", "[0, 3]") "," //
             GROUP("4", "[0, 4]") "," GROUP("5", "[0, 5]") "," GROUP("6", "[0, 6]") "," //
             GROUP("7", "[0, 7]"),
             "", OPEN_IN("1"), OPEN_IN("2"), OPEN_IN("3"), OPEN_IN("4"), OPEN_IN("5"), OPEN_IN("6"),
             OPEN_IN("7"));
    assert_text(".folded", "Show 2 more ranks, of 2 kinds");
    assert_count(".graph .head", 6);
    rk_test_click(".folded button");
    assert_count(".box", 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_chain_of_waits_is_drawn_to_its_suspect),
        FOLDER_TEST(a_cycle_is_drawn_apart_from_those_that_wait_for_it),
        FOLDER_TEST(the_sides_of_a_mismatch_are_joined),
        FOLDER_TEST(without_a_finding_nobody_is_marked),
        FOLDER_TEST(a_rank_without_a_dump_is_not_drawn_as_idle),
        FOLDER_TEST(a_log_that_does_not_decide_says_what_to_set),
        FOLDER_TEST(an_error_needs_no_ranks_and_its_text_stays_text),
        FOLDER_TEST(ranks_within_a_group_are_not_called_global),
        FOLDER_TEST(a_large_world_makes_a_small_page),
        FOLDER_TEST(a_long_column_is_folded_until_it_is_asked_for),
    };
    return cmocka_run_group_tests(tests, rk_test_browser_open, rk_test_browser_close);
}
