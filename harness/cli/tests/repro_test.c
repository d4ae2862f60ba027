#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#include "harness/tests/program.h"
#include "runtime/base/file.h"
#include "runtime/base/path.h"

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
                    "\n  error ", "times the tolerance", "\n  tolerance ",
                    "In step 0, against the reference", "differ     0.weight, ", "on rank 0\n",
                    "match      loss", "clean");
}

#define GATHER "syncbn-gathers-on-default-group"

static void a_case_is_taught_before_it_runs(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0, (rk_test_command){WORDS("repro", GATHER), .folder = *state});
    assert_mentions(process.out, "\nSeen as ", "\nModel      linear(4, 4), sync_batchnorm(3), tanh",
                    "\nShows on   dp=3,bn=2; ", "\nHides on   dp=2", ", because ",
                    "The mistake replaces `recipe.steps.sync_batchnorm.gather`:\n",
                    "  faulty  cases/sync-batchnorm/", GATHER,
                    ".c:", " -     return rk_all_gather(ctx, ctx->world, ",
                    "\n  fixed   runtime/parallel/sync_batchnorm.c:",
                    " +     return rk_all_gather(ctx, group, ", "The faulty variant");
    assert_null(strstr(process.out, "stays hidden"));
}

static void widen_the_window(void) {
    ioctl(STDOUT_FILENO, TIOCSWINSZ, &(struct winsize){.ws_row = 50, .ws_col = 180});
}

static void a_wide_window_has_the_sides_in_two_columns(void **state) {
    (void)state;
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("repro", GATHER), .on_terminal = true, .no_color = "1",
                                  .prepare = widen_the_window});
    char *heading = strstr(process.out, "  faulty  cases/");
    assert_non_null(heading);
    *strchr(heading, '\n') = '\0';
    assert_mentions(heading, "  fixed   runtime/");
    for (const char *line = strchr(heading, '\0') + 1; *line; line = strchr(line, '\n') + 1)
        assert_true(strcspn(line, "\r\n") <= 180);
}

static void missing_or_newer_sources_are_pointed_out(void **state) {
    rk_test_process process;
    rk_label copy = rk_test_path(state, "rankle");
    char *bytes = NULL;
    size_t size = 0;
    rk_path program = rk_path_of("%s/rankle", getenv("RANKLE_BUILD"));
    assert_int_equal(rk_file_read(program.text, INT32_MAX, &bytes, &size, &(rk_error){0}), RK_OK);
    rk_test_write_file(copy.text, bytes, size);
    free(bytes);
    assert_int_equal(chmod(copy.text, 0700), 0);
    rk_test_run(&process, 0, (rk_test_command){WORDS("repro", GATHER), .program = copy.text});
    assert_mentions(process.out, "Model      linear", "The faulty lines cannot be shown", "missing",
                    "as documented");

    // As in a build folder, which has a file `sources`, once the sources have been edited.
    char *include = realpath(rk_path_of("%s/include", getenv("RANKLE_BUILD")).text, NULL);
    assert_int_equal(symlink(include, rk_test_path(state, "include").text), 0);
    free(include);
    rk_test_write_file(rk_test_path(state, "sources").text, "", 0);
    assert_int_equal(utime(copy.text, &(struct utimbuf){0}), 0);
    rk_test_run(&process, 0, (rk_test_command){WORDS("repro", GATHER), .program = copy.text});
    assert_mentions(process.out, "sources have changed since it was built", "The mistake replaces");
    assert_int_equal(unlink(rk_test_path(state, "include").text), 0);
}

static void write_text(void **state, const char *name, const char *text) {
    rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
}

static void a_users_case_is_taught_even_if_its_setup_crashes(void **state) {
    write_text(
        state, "ours.c",
        "#include <signal.h>\n"
        "#include \"harness/case/case.h\"\n"
        "static void stand_still(rk_trainer *trainer) {}\n"
        "static void mistake(rk_context *ctx, rk_scenario *scenario) {\n"
        "    scenario->recipe.steps.advance_rate = stand_still;\n"
        "}\n"
        "static void setup(rk_context *ctx, rk_scenario *scenario) {\n"
        "    if (scenario->seed == 1) raise(SIGKILL);\n"
        "    rk_set_up_mlp(ctx, scenario);\n"
        "    scenario->recipe.optimizer = rk_adamw(0.01);\n"
        "}\n"
        "static rk_prediction predict(const rk_topology *topology) { return rk_shows_if(false); }\n"
        "RK_CASE({.name = \"ours\", .family = \"ours\", .summary = \"S\", .source = \"U\",\n"
        "  .origin = RK_GUARD, .mechanism = \"M\", .fix = \"F\", .finding = RK_ERROR, .batch = 4,\n"
        "  .predict = predict, .topologies = {\"dp=2\"}, .setup = setup, .mistake = mistake});\n");
    rk_test_process process;
    rk_path cache = rk_path_of("XDG_CACHE_HOME=%s", rk_test_path(state, "cache").text);
    rk_test_command command = {WORDS("repro", "ours", "--cases", "."), .folder = *state,
                               .variables = WORDS(cache.text)};
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "linear(8, 3). 3 steps of 4 rows, with MSE and", "AdamW",
                    "Hides on   dp=2\n", "faulty  ./ours.c:3\n    3 - static void stand_still(",
                    "fixed   runtime/train/", "rk_trainer_advance_rate",
                    "stays hidden, as documented\n  Checked");
    assert_null(strstr(process.out, "Seen as"));
    command.arguments = WORDS("repro", "ours", "--cases", ".", "--seed", "1");
    rk_test_run(&process, 1, command);
    assert_mentions(process.out, "Model      not known", "stand_still(", "could not be run");
}

static void a_command_shows_the_lines_that_its_flag_guards(void **state) {
    write_text(state, "train.py",
               "FIXED = '--fixed' in sys.argv\nUNFIXED = 1  # not FIXED\nfor step in steps:\n"
               "    if FIXED:\n        right()\n\n    else:\n        wrong()\n    update()\n");
    write_text(state, "late.yaml",
               "summary: S\nsource: U\ncommand: [sh, -c, 'exit 0', train.py]\nfaulty: []\n"
               "fixed: [--fixed]\nworlds: [2]\nshows_from: 2\nfinding: error\n");
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("repro", "late", "--cases", ".", "--topology", "dp=1"),
                                  .folder = *state});
    assert_mentions(process.out, "Shows on   dp=2\nHides on   a single rank\n",
                    "Only the fixed command has `--fixed`, which the script reads here:\n"
                    "  train.py:1\n    1   FIXED = '--fixed' in sys.argv\n  ...\n"
                    "    4       if FIXED:\n    5           right()\n    7       else:\n"
                    "    8           wrong()\n\n",
                    "It takes 2 ranks or more to show.");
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
    assert_mentions(process.out, "the bug stays hidden, as documented",
                    "It stays hidden here because ", "against the reference");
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
        FOLDER_TEST(a_case_is_taught_before_it_runs),
        cmocka_unit_test(a_wide_window_has_the_sides_in_two_columns),
        FOLDER_TEST(missing_or_newer_sources_are_pointed_out),
        FOLDER_TEST(a_users_case_is_taught_even_if_its_setup_crashes),
        FOLDER_TEST(a_command_shows_the_lines_that_its_flag_guards),
        cmocka_unit_test(a_retry_shows_forward_entered_twice_and_left_once),
        cmocka_unit_test(a_bug_may_stay_hidden_or_be_skipped),
        cmocka_unit_test(a_surprise_is_told_and_fails),
        cmocka_unit_test(the_last_line_replays_the_story),
        FOLDER_TEST(json_and_a_database_get_both_cells),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
