// Reading a mistake from sources that are never compiled.
#include <stdlib.h>
#include <string.h>

#include "harness/case/catalogue.h"
#include "harness/lesson/mistake.h"
#include "reports/tests/support.h"
#include "runtime/base/path.h"
#include "runtime/base/tests/folder.h"

#define STEP(name) "static int " name "(rk_context *ctx, rk_group *g, rk_tensor *t) { return 0; }\n"
#define FUNCTIONS STEP("wrong") STEP("right") STEP("other")
#define SETUP(body) "static void setup(rk_context *ctx, rk_scenario *s) {\n" body "\n}\n"
#define MISTAKE(body) "static void mistake(rk_context *ctx, rk_scenario *s) {\n" body "\n}\n"
#define CASE "RK_CASE({.name = \"ours\", .setup = setup, .mistake = mistake});\n"
#define REDUCE "s->recipe.steps.ddp.reduce"
#define PLAIN_MISTAKE MISTAKE(REDUCE " = wrong;") CASE

static int open_shipped(void **state) {
    rk_source_tree *tree = *state = calloc(1, sizeof *tree);
    rk_path include = rk_path_of("%s/include", getenv("RANKLE_BUILD"));
    return !tree || rk_add_shipped_sources(tree, include.text, &(rk_error){0}) != RK_OK;
}

static int close_shipped(void **state) {
    rk_source_tree_close(*state);
    free(*state);
    return 0;
}

typedef struct {
    char text[2048];
} account;

static void add_lines(account *out, const char *title, const rk_excerpts *excerpts) {
    rk_text_append(out->text, sizeof out->text, "%s:\n", title);
    for (int i = 0; i < excerpts->count; i++)
        for (int number = excerpts->items[i].first; number <= excerpts->items[i].last; number++) {
            rk_line line = rk_line_of(excerpts->items[i].file, number);
            rk_text_append(out->text, sizeof out->text, "%.*s\n", line.length, line.start);
        }
}

// The lines that would be shown, under "whole", "faulty", and "fixed", "unset" or "unclear".
static account read_with(void **state, const char *source, size_t size, rk_model_summary summary) {
    static const char *const titles[] = {
        [RK_FIXED_FUNCTION] = "fixed", [RK_FIXED_UNSET] = "unset", [RK_FIXED_UNCLEAR] = "unclear"};
    void *folder = NULL;
    assert_int_equal(rk_test_folder_open(&folder), 0);
    rk_label path = rk_test_path(&folder, "ours.c");
    rk_test_write_file(path.text, source, size);
    rk_case subject = {.name = "ours", .compiled = &(rk_compiled_file){.path = path.text}};
    rk_source_tree tree = {0};
    rk_error error;
    assert_int_equal(rk_add_case_sources(&tree, "", &subject, &error), RK_OK);
    int own_files = tree.files.count;
    RK_EACH(file, ((rk_source_tree *)*state)->files)
        assert_true(RK_PUSH(&tree.files, *file));

    account out = {""};
    rk_mistake mistake;
    if (rk_read_mistake(&tree, &subject, &summary, &mistake, &error) != RK_OK)
        rk_text_copy(out.text, sizeof out.text, error.message);
    if (mistake.whole.count > 0)
        add_lines(&out, "whole", &mistake.whole);
    for (int i = 0; i < mistake.swap_count; i++) {
        add_lines(&out, "faulty", &mistake.swaps[i].faulty);
        add_lines(&out, titles[mistake.swaps[i].fixed_is], &mistake.swaps[i].fixed);
    }
    tree.files.count = own_files;
    rk_source_tree_close(&tree);
    assert_int_equal(rk_test_folder_close(&folder), 0);
    return out;
}

#define READ(source, ...)                                                                          \
    read_with(state, source, strlen(source), (rk_model_summary){.text = "", __VA_ARGS__}).text
#define RIGHT_IS_SHOWN "faulty:\n" STEP("wrong") "fixed:\n" STEP("right")

static void a_step_that_setup_leaves_is_the_runtimes(void **state) {
    assert_mentions(READ(FUNCTIONS SETUP("") PLAIN_MISTAKE), "faulty:\n" STEP("wrong") "fixed:\n",
                    " average(");
    assert_mentions(READ("int wrong(rk_context *ctx) {}\n" SETUP("") PLAIN_MISTAKE), " average(");
    // Neither is the same field, although each ends in the same name.
    assert_mentions(READ(FUNCTIONS SETUP(
                        "s->run = right; s->steps = 2; // s->recipe.steps.recompute.run = other;")
                             MISTAKE("s->recipe.steps.recompute.run = wrong;") CASE),
                    "fixed:\n", "keep_only_the_graph(");
    assert_mentions(READ(FUNCTIONS SETUP("s->recipe.steps.retry.agree = right;")
                             MISTAKE("s->recipe.steps.scaler.agree = wrong;") CASE),
                    "fixed:\n", " on_any_member(");
    assert_string_equal(READ(FUNCTIONS SETUP("") MISTAKE("s->after_step = wrong;") CASE),
                        "faulty:\n" STEP("wrong") "unset:\n");
}

static void setup_may_set_it_in_many_ways(void **state) {
    const char *const sources[] = {
        FUNCTIONS SETUP(REDUCE " = &right;") PLAIN_MISTAKE,
        "#ifndef GUARD\n" FUNCTIONS SETUP(REDUCE " = right;") PLAIN_MISTAKE "#endif",
        FUNCTIONS SETUP("rk_steps *steps = &s->recipe.steps; steps->ddp.reduce = right;")
            PLAIN_MISTAKE,
        FUNCTIONS SETUP("s->recipe.steps.ddp = (rk_ddp_steps){.flush = other, .reduce = right};")
            PLAIN_MISTAKE,
        FUNCTIONS "static const rk_ddp_steps table = {.reduce = right};\n" SETUP(
            "s->recipe.steps.ddp = table;") PLAIN_MISTAKE,
        FUNCTIONS "static void use(rk_scenario *s, step other) { " REDUCE
                  " = other; }\n" SETUP("use(s, right);") PLAIN_MISTAKE,
        FUNCTIONS "typedef struct { int n; int (*first)(int), (*log)(int); } own;\n" SETUP(
            "own steps = {1, other, right}; s->state = RK_COPY_OF(ctx, steps);")
            MISTAKE("own *steps = s->state;\nsteps->log = wrong;") CASE,
    };
    for (int i = 0; i < RK_LENGTH(sources); i++)
        assert_string_equal(READ(sources[i]), RIGHT_IS_SHOWN);
}

static void what_the_text_does_not_settle_is_not_guessed(void **state) {
    assert_mentions(READ(FUNCTIONS SETUP("if (s->seed) {\n" REDUCE " = right;\n}") PLAIN_MISTAKE),
                    "unclear:\nif (s->seed) {\n" REDUCE " = right;\n");
    assert_mentions(READ(FUNCTIONS SETUP(REDUCE " = s->seed ? right : other;") PLAIN_MISTAKE),
                    "unclear:\n" REDUCE);
    assert_mentions(READ(FUNCTIONS SETUP("#if A\n" REDUCE " = right;\n#else\n" REDUCE
                                         " = other;\n#endif") PLAIN_MISTAKE),
                    "unclear:\n", "right", "other");
    assert_mentions(READ(FUNCTIONS SETUP("s->recipe.steps.ddp = ELSEWHERE;") PLAIN_MISTAKE),
                    "unclear:\n", "ELSEWHERE");
    assert_mentions(READ(FUNCTIONS SETUP("BY_A_MACRO(s);") PLAIN_MISTAKE, .has_run_mistake = true,
                         .replaced_own_steps = 1),
                    "unclear:\n");
    assert_mentions(READ(FUNCTIONS SETUP("#if 0\n" REDUCE " = right;\n#endif") PLAIN_MISTAKE,
                         .has_run_mistake = true),
                    "unclear:\n");
    assert_mentions(READ(FUNCTIONS PLAIN_MISTAKE), "unclear:\n");
    assert_mentions(READ(FUNCTIONS "#define USE(f) " REDUCE
                                   " = f\n" SETUP(REDUCE " = other;\nUSE(right);") PLAIN_MISTAKE),
                    "unclear:\n", "USE(right);");
    assert_mentions(READ(FUNCTIONS SETUP("#ifdef A\ns->after_step = right;\n#endif")
                             MISTAKE("s->after_step = wrong;") CASE),
                    "unclear:\ns->after_step = right;");
    assert_mentions(READ(FUNCTIONS SETUP("") CASE), "does not plainly name this case's `mistake`");
}

#define FORWARD_OF(name) "rk_child(ctx, s->recipe.model, \"" name "\")->forward"
#define NEW_FORWARD MISTAKE(FORWARD_OF("0") " = wrong;") CASE

static void a_forward_is_that_of_the_module_which_changed(void **state) {
    const char *two_kinds = FUNCTIONS SETUP(
        "rk_module_new(ctx, \"a\", other, NULL); rk_module_new(ctx, \"b\", right, NULL);")
        NEW_FORWARD;
    assert_string_equal(READ(two_kinds, .changed_kind = {"b"}), RIGHT_IS_SHOWN);
    assert_mentions(READ(two_kinds, .changed_kind = {"linear"}), "fixed:\n", "linear_forward(");
    assert_mentions(READ(two_kinds), "unclear:\n");
    assert_string_equal(
        READ(FUNCTIONS SETUP(FORWARD_OF("0") " = right;") NEW_FORWARD, .changed_kind = {"linear"}),
        RIGHT_IS_SHOWN);
    assert_mentions(
        READ(FUNCTIONS SETUP(FORWARD_OF("1") " = right;") NEW_FORWARD, .changed_kind = {"linear"}),
        "unclear:\n");
}

static void a_mistake_that_does_more_is_shown_whole(void **state) {
    assert_mentions(READ(FUNCTIONS SETUP("") "// Why.\n" MISTAKE("s->recipe.clip_norm = 0;") CASE),
                    "whole:\n// Why.\nstatic void mistake(", "clip_norm = 0;\n}\n");
    assert_mentions(READ(FUNCTIONS SETUP("") MISTAKE("if (s->seed > 1) " REDUCE " = wrong;") CASE),
                    "whole:\n", "if (s->seed > 1)", "faulty:\n", "fixed:\n");
    const char *const sources[] = {
        FUNCTIONS SETUP("") MISTAKE("s->steps = 1, " REDUCE " = wrong;") CASE,
        FUNCTIONS SETUP("") MISTAKE("s->resume = (resume){.load = wrong, .after = 2};") CASE,
        FUNCTIONS SETUP("") MISTAKE(REDUCE " = wrong; AND_MORE(s)") CASE,
    };
    for (int i = 0; i < RK_LENGTH(sources); i++)
        assert_mentions(READ(sources[i]), "whole:\n", "faulty:\n");
    assert_null(strstr(
        READ(FUNCTIONS SETUP("") MISTAKE("#if OLD\n" REDUCE " = other;\n#endif") CASE), "faulty:"));
}

static void a_case_never_gets_the_mistake_of_another(void **state) {
#define TWO_MISTAKES                                                                               \
    FUNCTIONS SETUP(REDUCE " = right;") "void old(rk_scenario *s) { " REDUCE                       \
                                        " = other; }\n" MISTAKE(REDUCE " = wrong;")
    assert_string_equal(READ(TWO_MISTAKES
                             "OURS(.name = \"first\", .mistake = old)\n"
                             "OURS(.name = \"ours\", .setup = setup, .mistake = mistake)"),
                        RIGHT_IS_SHOWN);
    assert_mentions(
        READ(TWO_MISTAKES "#if 0\nRK_CASE({.name = \"ours\", .mistake = old});\n#endif\n" CASE),
        "does not plainly name");
}

static void tabs_and_constant_pointers_are_understood(void **state) {
    assert_mentions(READ(FUNCTIONS SETUP("") "void mistake(rk_scenario *const s) {\r\n"
                                             "\tf();\t// Why.\r\n" REDUCE " = wrong; }" CASE),
                    "{\n        f();    // Why.\n", "fixed:\n", " average(");
}

static void each_side_has_the_helpers_that_are_its_own(void **state) {
    assert_string_equal(
        READ("int layer(void) {}\n\nint both(void) {}\n\nint mine(void) { both(); }\n\n"
             "int wrong(void) { mine(f == layer); }\n\nint right(void) { both(); }\n" SETUP(
                 REDUCE " = right;") PLAIN_MISTAKE),
        "faulty:\nint mine(void) { both(); }\nint wrong(void) { mine(f == layer); }\n"
        "fixed:\nint right(void) { both(); }\n");
}

// Under the sanitizers, this is what shows that no text leads outside the tokens.
static void a_damaged_source_does_no_harm(void **state) {
    static const char source[] =
        "#define A \\\n 1\n" FUNCTIONS
        "typedef struct { int n[2]; int (*log)(int); } own; /* ' */\n" SETUP(
            "own x = {'}', right}; setup(ctx, s); rk_steps *p = &s->recipe.steps; p->ddp = "
            "(rk_ddp_steps){.reduce = right};")
            MISTAKE("own *x = s->state; x->log = wrong; " REDUCE " = wrong; puts(\"\\\"{\");") CASE;
    assert_mentions(READ(source), RIGHT_IS_SHOWN, "fixed:\n" STEP("right"));
    for (size_t at = 0; at < sizeof source - 1; at++) {
        char damaged[sizeof source];
        memcpy(damaged, source, sizeof source);
        damaged[at] = " ({=\"}),."[at % 9];
        assert_true(READ(damaged)[0]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_that_setup_leaves_is_the_runtimes),
        cmocka_unit_test(setup_may_set_it_in_many_ways),
        cmocka_unit_test(what_the_text_does_not_settle_is_not_guessed),
        cmocka_unit_test(a_forward_is_that_of_the_module_which_changed),
        cmocka_unit_test(a_mistake_that_does_more_is_shown_whole),
        cmocka_unit_test(a_case_never_gets_the_mistake_of_another),
        cmocka_unit_test(tabs_and_constant_pointers_are_understood),
        cmocka_unit_test(each_side_has_the_helpers_that_are_its_own),
        cmocka_unit_test(a_damaged_source_does_no_harm),
    };
    return cmocka_run_group_tests(tests, open_shipped, close_shipped);
}
