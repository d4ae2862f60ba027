// --installed: which of the known bugs the user's own packages have.
#include <string.h>

#include "harness/pytorch/environment/tests/mocks.h"
#include "reports/html/tests/browser.h"

#define PINS                                                                                       \
    "packages: [peft==1, unused==1]\nfaulty_packages: [lib==1.0, backport==1]\n"                   \
    "fixed_packages: [lib==2.0]\n"
#define FAILS "finding: error\nmentions: the old bug\n"
#define RUN(...) WITH_MOCKS("run", "--cases", "team", __VA_ARGS__)

static void add_case(void **state, const char *name, const char *script, const char *keys) {
    rk_test_put(state, rk_label_of("team/%s.sh", name).text, script);
    rk_test_put(state, rk_label_of("team/%s.yaml", name).text,
                rk_path_of("summary: About %s.\ncommand: [python3, %s.sh]\nfaulty: []\n"
                           "worlds: [1, 2, 4]\n%s",
                           name, name, keys)
                    .text);
}

static void add_one_of_each(void **state) {
    rk_test_install_mocks(state);
    add_case(state, "has", "echo the old bug; exit 1", PINS FAILS);
    add_case(state, "lacks", "true", PINS FAILS);
    add_case(state, "stale", "echo no such argument; exit 1", PINS FAILS);
    add_case(state, "other", "true", "faulty_packages: [Other_Lib==1]\n" FAILS);
    add_case(state, "unpinned", "true", FAILS);
}

static void each_bug_gets_an_answer_with_its_versions(void **state) {
    add_one_of_each(state);
    rk_test_process process;
    rk_test_run(&process, 1, RUN("--installed"));
    assert_mentions(process.out, "Bugs that these versions have (1)\n  has\n", "About has.",
                    "lib==3.0 peft==9.0 torch==2.0 python==3.11.0", "the old bug",
                    "Could not tell (1)\n  stale\n", "no such argument",
                    "Bugs that these versions do not have (1)\n  lacks\n", "lib==3.0",
                    "Not tried (1)\n  other\n", "python3 has no package other-lib",
                    "have 1 of the 2 known bugs that were tested, and 1 more test could not tell");
    assert_rows(FOLDERS_DATABASE, "SELECT case_name, variant, topology, verdict FROM results",
                "has|installed|dp=2|fail\nlacks|installed|dp=2|pass\n"
                "other|installed|dp=2|skip\nstale|installed|dp=2|error");
    assert_string_equal(rk_test_shell(state, "cat uv.log").text, "");

    rk_test_run(&process, 0, RUN("--installed", "lacks", "other"));
    rk_test_run(&process, 3, RUN("--installed", "lacks", "stale"));
    rk_test_run(&process, 3, RUN("--installed", "lacks", "--topology", "dp=1"));
    rk_test_run(&process, 1, WITH_MOCKS("repro", "has", "--cases", "team", "--installed"));
    assert_mentions(process.out, "on dp=2: they have this bug\n  lib==3.0", "the old bug",
                    "--cases team --installed\n");
    rk_test_run(&process, 3, WITH_MOCKS("repro", "stale", "--cases", "team", "--installed"));
    assert_mentions(process.out, "on dp=2: could not tell");
}

static void only_the_documented_bug_counts(void **state) {
    static const char *const samples[][3] = {
        {"echo the old bug; exit 1", PINS "finding: error\n", "error|has no 'mentions'"},
        {"kill -9 $$", PINS FAILS, "error|found crash"},
        {"true", PINS "finding: deadlock\n", "error|the check collectives"},
        {"true", PINS "warning: repeated-order\n", "error|the check data"},
        {"true", PINS FAILS "must_check: [replicas]\n", "error|replicas must apply"},
        {"true", "packages: [lib==1.0]\nrequires: [other]\n" FAILS, "skip|the module other"},
        {"true", "packages: [other==1, lib==1.0]\n" FAILS, "skip|no package other"},
        {"exec ../job --job train sum 1$RANK", PINS "finding: collective-mismatch\n",
         "fail|have this bug"},
        {"exec ../job --job train sum 1", PINS "finding: collective-mismatch\n", "pass|NULL"},
    };
    rk_test_install_mocks(state);
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        add_case(state, "bug", samples[i][0], samples[i][1]);
        const char *expected = samples[i][2];
        rk_test_process process;
        rk_test_run(&process,
                    expected[0] == 'p'   ? 0
                    : expected[0] == 'f' ? 1
                                         : 3,
                    RUN("--installed"));
        const char *reason = strchr(expected, '|') + 1;
        assert_mentions(rk_test_query(FOLDERS_DATABASE,
                                      "SELECT verdict, reason FROM cells ORDER BY "
                                      "rowid DESC LIMIT 1")
                            .text,
                        rk_label_of("%.*s", (int)(reason - expected), expected).text, reason);
    }
}

static void it_is_no_regression_and_no_baseline(void **state) {
    add_one_of_each(state);
    rk_test_put(state, "team/plain.yaml", "summary: a\ncommand: [sh, lacks.sh]\nworlds: [1]\n");
    rk_test_process process;
    rk_test_run(&process, 0, RUN("plain"));
    rk_test_run(&process, 1, RUN("--installed"));
    rk_test_run(&process, 0, WITH_MOCKS("report", "--baseline", "previous"));
    assert_mentions(process.out, "The installed packages have 1 of the 2", "is not compared",
                    "Bugs that these versions have (1)");
    rk_test_run(&process, 0, WITH_MOCKS("report", "--baseline", "1", "--json"));
    assert_mentions(process.out, "\"baseline\": null", "\"installed\": [{\"answer\": \"present\"",
                    "\"packages\": {\"lib\": \"3.0\"", "\"unknown\"", "\"absent\"",
                    "\"not_tried\"");
    assert_null(strstr(process.out, "\"regression\": true"));
    rk_test_run(&process, 0, WITH_MOCKS("report", "--format", "markdown"));
    assert_mentions(process.out, "### Bugs that these versions have (1)", "has", "lib==3.0");
    rk_test_run(&process, 0, WITH_MOCKS("report", "--format", "junit"));
    assert_mentions(process.out, "<failure message=\"the installed packages have this bug",
                    "<error message=\"could not tell");
    rk_test_run(&process, 2, RUN("--failed"));
    assert_mentions(process.err, "run 2 was made with --installed");

    rk_test_run(&process, 0, RUN("plain", "--topology", "dp=1", "--topology", "dp=2"));
    rk_test_run(&process, 0, WITH_MOCKS("report", "--baseline", "previous"));
    assert_mentions(process.out, "no regression against run 1");
    rk_test_run(&process, 0, WITH_MOCKS("report", "--baseline", "2"));
    assert_mentions(process.out, "Run 3 has passed\n", "is not compared");
}

static void the_page_has_the_answers(void **state) {
    add_one_of_each(state);
    rk_test_process process;
    rk_test_run(&process, 1, RUN("--installed"));
    rk_test_run(&process, 0, WITH_MOCKS("report", "--out", "page.html"));
    rk_test_visit(rk_test_path(state, "page.html").text, "", 1200);
    assert_mentions(rk_test_text_of("#bugs-present"), "has", "About has.", "On lib 3.0, peft 9.0");
    assert_mentions(rk_test_text_of("#bugs-unknown"), "stale", "no such argument");
    assert_int_equal(rk_test_count_of("#grid .entry .mark[data-state=failed]"), 1);
    rk_test_click("#bugs-present a");
    assert_mentions(rk_test_text_of("#detail"), "have this bug", "--installed");
}

static void it_refuses_what_would_change_its_answers(void **state) {
    add_one_of_each(state);
    rk_test_process process;
    static const char *const others[] = {"--install", "--variant=fixed", "--fail-on-skip",
                                         "--strict",  "--failed",        "--matrix=a.yaml"};
    for (int i = 0; i < RK_LENGTH(others); i++) {
        rk_test_run(&process, 2, RUN("--installed", others[i]));
        assert_mentions(process.err, "--installed", "cannot go with");
    }
    rk_test_run(&process, 2, RUN("--installed", "unpinned", "pipeline"));
    assert_mentions(process.err, "keep a bug and pin packages");
    rk_test_run(&process, 2, WITH_MOCKS("repro", "unpinned", "--cases", "team", "--installed"));
    assert_mentions(process.err, "unpinned is none");
}

int main(int count, char **arguments) {
    (void)count;
    rk_test_act_as_job(arguments);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_bug_gets_an_answer_with_its_versions),
        FOLDER_TEST(only_the_documented_bug_counts),
        FOLDER_TEST(it_is_no_regression_and_no_baseline),
        FOLDER_TEST(the_page_has_the_answers),
        FOLDER_TEST(it_refuses_what_would_change_its_answers),
    };
    return cmocka_run_group_tests(tests, rk_test_browser_open, rk_test_browser_close);
}
