// Folders of command cases: reading them, choosing among them, and planning their cells.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/plan/matrix.h"
#include "harness/tests/program.h"

#define PLAIN "summary: It trains.\ncommand: [python3, train.py]\nworlds: [2]\n"
#define LIST(...)                                                                                  \
    ((rk_words){(const char *[]){__VA_ARGS__}, RK_LENGTH(((const char *[]){__VA_ARGS__})), 0})

static const char full[] = "summary: A group is forgotten.\n"
                           "source: https://example.org/1\n"
                           "seen_as: |\n  It hung:\r\n\n     \"no  answer\"\n"
                           "command: [python3, train.py, two words]\n"
                           "faulty: []\n"
                           "fixed: [--fixed, 3]\n"
                           "worlds: [2, 4]\n"
                           "shows_from: 4\n"
                           "finding: deadlock\n"
                           "mentions: train.py:7\n"
                           "requires: [torch, torch.distributed]\n"
                           "no_check: [replicas, reference]\n";

static void write_case(void **state, const char *folder, const char *name, const char *text) {
    mkdir(rk_test_path(state, folder).text, 0777);
    rk_test_write_file(rk_test_path(state, rk_label_of("%s/%s", folder, name).text).text, text,
                       strlen(text));
}

static void add(void **state, rk_catalogue *catalogue, const char *folder,
                rk_provenance provenance) {
    rk_error error;
    if (rk_catalogue_add_folder(catalogue, rk_test_path(state, folder).text, provenance, &error) !=
        RK_OK)
        fail_msg("%s", error.message);
}

static rk_error refusal_of(void **state, const char *folder) {
    rk_catalogue catalogue = {0};
    rk_error error;
    assert_int_equal(
        rk_catalogue_add_folder(&catalogue, rk_test_path(state, folder).text, RK_USERS_OWN, &error),
        RK_INVALID);
    rk_catalogue_close(&catalogue);
    return error;
}

static rk_label joined(const char *const *words) {
    rk_label line = {""};
    for (; *words; words++)
        rk_text_append(line.text, sizeof line.text, "%s|", *words);
    return line;
}

static void every_key_is_read(void **state) {
    write_case(state, "our team", "group.yaml", full);
    write_case(state, "our team", "plain.yml", PLAIN);
    write_case(state, "our team", ".hidden.yaml", "[");
    write_case(state, "our team", "train.py", "[");
    rk_catalogue catalogue = {0};
    add(state, &catalogue, "our team/", RK_USERS_OWN);
    assert_int_equal(catalogue.files.count, 2);

    const rk_case *subject = rk_catalogue_find(&catalogue, "group");
    const rk_case_command *command = subject->command;
    assert_string_equal(subject->family, "our team");
    assert_string_equal(subject->source, "https://example.org/1");
    assert_string_equal(subject->seen_as, "It hung: \"no answer\"");
    assert_string_equal(subject->mentions, "train.py:7");
    assert_int_equal(subject->finding, RK_DEADLOCK);
    assert_string_equal(joined(subject->topologies).text, "dp=2|dp=4|");
    assert_string_equal(joined(command->faulty).text, "python3|train.py|two words|");
    assert_string_equal(joined(command->fixed).text, "python3|train.py|two words|--fixed|3|");
    assert_string_equal(joined(command->modules).text, "torch|torch.distributed|");
    assert_int_equal(command->checks_off, RK_CHECK_REPLICAS | RK_CHECK_REFERENCE);
    assert_int_equal(command->folder[0], '/');
    assert_mentions(rk_case_file(subject), "our team/group.yaml");
    assert_mentions(command->replay, "rankle repro group --topology dp={world} --cases '",
                    "team/'");

    subject = rk_catalogue_find(&catalogue, "plain");
    assert_null(subject->seen_as);
    assert_null(subject->command->faulty);
    assert_null(subject->command->modules);
    assert_string_equal(subject->source, "");
    assert_string_equal(joined(subject->command->fixed).text, "python3|train.py|");
    rk_catalogue_close(&catalogue);
}

static void a_bad_file_gets_its_line_and_cause(void **state) {
    const struct {
        const char *text, *line, *cause;
    } files[] = {
        {"", ":1:", "empty"},
        {"- a\n", ":1:", "must be a mapping"},
        {PLAIN "fixd: []\n", ":4:", "did you mean 'fixed'"},
        {PLAIN "worlds: [4]\n", ":4:", "given twice"},
        {"summary: a\nworlds: [2]\n", ":1:", "'command' is missing"},
        {"summary: a\ncommand: python3 a.py\n", ":2:", "a list of words"},
        {"summary: a\ncommand: []\n", ":2:", "start with a program"},
        {"summary: a\ncommand: [a, [b]]\n", ":2:", "must be text"},
        {"summary: a\ncommand: [a]\n", ":1:", "'worlds' is missing"},
        {"summary: a\ncommand: [a]\nworlds: []\n", ":3:", "from 1 to 12"},
        {"summary: a\ncommand: [a]\nworlds:\n- 2\n- 65\n", ":5:", "from 1 to 64"},
        {"summary: a\ncommand: [a]\nworlds: [0]\n", ":3:", "from 1 to 64"},
        {"summary: a\ncommand: [a]\nworlds: [2.5]\n", ":3:", "whole number"},
        {"summary: a\ncommand: [a]\nworlds: [2, 4, 2]\n", ":3:", "lists 2 twice"},
        {PLAIN "fixed: --fixed\n", ":4:", "must be a list"},
        {PLAIN "faulty:\n", ":4:", "has no value"},
        {PLAIN "faulty: []\n", ":1:", "'finding' is missing"},
        {PLAIN "finding: error\n", ":4:", "needs 'faulty'"},
        {PLAIN "seen_as: It hung.\n", ":4:", "needs 'faulty'"},
        {PLAIN "faulty: []\nfinding: error\nseen_as: [a]\n", ":6:", "must be text"},
        {PLAIN "mentions: a\n", ":4:", "needs 'faulty'"},
        {PLAIN "faulty: []\nfinding: dedlock\n", ":5:", "did you mean 'deadlock'"},
        {PLAIN "faulty: []\nfinding: leak\n", ":5:", "no known finding"},
        {PLAIN "faulty: []\nfinding: error\nshows_from: 4\n", ":6:", "would never show"},
        {PLAIN "requires: [torch>=2]\n", ":4:", "Python could import"},
        {PLAIN "must_check: [replica]\n", ":4:", "did you mean 'replicas'"},
        {PLAIN "no_check: [replicas]\nmust_check: [Replicas]\n", ":5:", "both list replicas"},
        {PLAIN "warning: not-finite\n", ":4:", "needs 'faulty'"},
        {PLAIN "faulty: []\nwarning: deadlock\n", ":5:", "no known warning"},
        {PLAIN "faulty: []\nwarning: not-finite\nno_check: [not-finite]\n", ":6:", "expects"},
        {PLAIN "must_check: [not-finite]\n", ":4:", "no known check"},
        {PLAIN "no_check: [replica]\n", ":4:", "did you mean 'replicas'"},
        {PLAIN "packages: a==1\n", ":4:", "must be a list"},
        {PLAIN "packages:\n- a==1\n- b>=1\n", ":6:", "write NAME==VERSION"},
        {PLAIN "packages: [a_b==1, A.B==2]\n", ":4:", "pins a-b twice"},
        {PLAIN "packages: [a==1]\nfixed_packages: [a==2]\n", ":5:", "both pin a"},
        {PLAIN "packages: [python==3.8]\n", ":4:", "the key 'python'"},
        {PLAIN "faulty_packages: [a==1]\n", ":4:", "needs 'faulty'"},
        {"summary: a\ncommand: [torchrun]\nworlds: [2]\npackages: [a==1]\n", ":2:", "a Python"},
        {PLAIN "python: 3\n", ":4:", "a version such as"},
        {PLAIN "python: /usr/bin/python3\n", ":4:", "a version such as"},
        {PLAIN "python: 3.8.\n", ":4:", "a version such as"},
        {PLAIN "environment: [A=1]\n", ":4:", "must be a mapping"},
        {PLAIN "environment:\n  A: 1\n  A=B: 1\n", ":6:", "no name of a variable"},
        {PLAIN "environment: {A: 1, A: 2}\n", ":4:", "given twice"},
        {PLAIN "environment: {A: [1]}\n", ":4:", "must be text"},
        {PLAIN "environment:\n  A:\n", ":5:", "has no value"},
        {PLAIN "environment: {RANKLE_CHANNEL: a}\n", ":4:", "Rankle's own"},
        {"summary: a\ncommand: [a]\nworlds: [2, 4]\nlauncher: true\n", ":3:", "just one size"},
        {PLAIN "launcher: torchrun\n", ":4:", "true or false"},
        {PLAIN "model: a\n", ":4:", "needs 'faulty'"},
        {PLAIN "faulty: []\nfinding: deadlock\nasserts: true\n", ":6:", "'finding: error'"},
    };
    for (int i = 0; i < RK_LENGTH(files); i++) {
        write_case(state, "team", "bad.yaml", files[i].text);
        assert_mentions(refusal_of(state, "team").message, "team/bad.yaml", files[i].line,
                        files[i].cause);
    }
}

static void a_pin_is_nothing_that_uv_could_mistake(void **state) {
    (void)state;
    static const char *const good[] = {"a==1", "A_b.c-d==1!2.0rc1.post3+cpu"};
    static const char *const bad[] = {"",         "a",         "==1",     "a==",    "-e==1",
                                      "a-==1",    "./a==1",    "a===1",   "a==*",   "a==1.",
                                      "a[b]==1",  "a==1 -e",   "a==1\nb", "a==1;b", "a==1.0.tar.gz",
                                      "a.whl==1", "a @ file:b"};
    for (int i = 0; i < RK_LENGTH(good); i++)
        assert_true(rk_is_pin(good[i]));
    for (int i = 0; i < RK_LENGTH(bad); i++)
        assert_false(rk_is_pin(bad[i]));
    assert_string_equal(rk_pin_name(good[1]).text, "a-b-c-d");
}

static void a_bad_folder_or_name_is_refused(void **state) {
    assert_mentions(refusal_of(state, "absent").message, "absent: No such file");
    write_case(state, "empty", "train.py", "");
    assert_mentions(refusal_of(state, "empty").message, "empty has no case");
    write_case(state, "odd", "a*.yaml", PLAIN);
    assert_mentions(refusal_of(state, "odd").message, "a*.yaml", "letters, digits");
    write_case(state, "twice", "a.yaml", PLAIN);
    write_case(state, "twice", "a.yml", PLAIN);
    assert_mentions(refusal_of(state, "twice").message, "a.yml: ", "a.yaml has a case named a too");
}

static int count_of(const rk_catalogue *catalogue, const char *pattern) {
    rk_case_list cases;
    rk_error error;
    assert_int_equal(rk_select_cases(catalogue, &pattern, pattern != NULL, &cases, &error), RK_OK);
    free(cases.items);
    return cases.count;
}

static void a_shipped_case_needs_a_pattern(void **state) {
    write_case(state, "shipped", "a.yaml", PLAIN);
    write_case(state, "team", "b.yaml", PLAIN);
    write_case(state, "team", "c.yaml", PLAIN);
    rk_catalogue catalogue = {0};
    add(state, &catalogue, "shipped", RK_SHIPPED);
    assert_int_equal(count_of(&catalogue, NULL), 0);
    add(state, &catalogue, "team", RK_USERS_OWN);
    assert_int_equal(count_of(&catalogue, NULL), 2);
    assert_int_equal(count_of(&catalogue, "shipped"), 1);
    assert_int_equal(count_of(&catalogue, "*"), 3);
    rk_catalogue_close(&catalogue);
}

static void commands_have_one_plan_and_one_seed(void **state) {
    write_case(state, "team", "group.yaml", full);
    write_case(state, "team", "plain.yaml", PLAIN);
    rk_catalogue catalogue = {0};
    add(state, &catalogue, "team", RK_USERS_OWN);
    rk_selection selection = {.backends = LIST("sim", "mpi"),
                              .topologies = LIST("own", "dp=2,accum=2", "dp=65"),
                              .seeds = {&(rk_seeds){5, 3}, 1, 0}};
    rk_matrix matrix = {0};
    rk_error error;
    assert_int_equal(
        rk_matrix_add(&matrix, &catalogue, &selection, &(rk_cell_filter){.backend = "mpi"}, &error),
        RK_OK);
    rk_matrix_seal(&matrix, RK_WHOLE, 1);
    assert_int_equal(matrix.plans.count, 1);
    const rk_plan *plan = &matrix.plans.items[0];
    assert_string_equal(plan->backend, RK_COMMAND_BACKEND);
    assert_string_equal(plan->device, RK_COMMAND_DEVICE);
    assert_int_equal(matrix.cells, 4 * 2 + 3);
    for (int64_t i = 0; i < rk_plan_size(plan); i++) {
        rk_cell cell = rk_plan_cell(plan, i);
        assert_int_equal(cell.seed, 0);
        assert_true(cell.variant == RK_FIXED || cell.pairing->subject->command->faulty);
        assert_int_equal(rk_reason_to_skip(cell) == NULL, cell.pairing->is_listed);
        assert_int_equal(cell.pairing->prediction.shows,
                         strcmp(cell.pairing->topology_text, "dp=4") == 0);
    }
    rk_matrix_close(&matrix);
    rk_catalogue_close(&catalogue);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_key_is_read),
        FOLDER_TEST(a_bad_file_gets_its_line_and_cause),
        cmocka_unit_test(a_pin_is_nothing_that_uv_could_mistake),
        FOLDER_TEST(a_bad_folder_or_name_is_refused),
        FOLDER_TEST(a_shipped_case_needs_a_pattern),
        FOLDER_TEST(commands_have_one_plan_and_one_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
