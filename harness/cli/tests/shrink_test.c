// `shrink`.
#include <string.h>

#include "harness/tests/program.h"

#define SYNCBN "syncbn-gathers-on-default-group"

static void assert_ends_with(const char *text, const char *ending) {
    assert_true(strlen(text) >= strlen(ending));
    assert_string_equal(text + strlen(text) - strlen(ending), ending);
}

static void assert_last_cell(const char *text, const char *topology, int seed) {
    json_t *cells = rk_test_json_lines(text);
    const json_t *last = json_array_get(cells, json_array_size(cells) - 1);
    assert_string_equal(json_string_value(json_object_get(last, "topology")), topology);
    assert_int_equal(json_integer_value(json_object_get(last, "seed")), seed);
    assert_true(json_is_object(json_object_get(last, "finding")));
    json_decref(cells);
}

static void it_lowers_several_keys_at_once(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "shrink", SYNCBN, "--topology", "dp=8,bn=4,accum=2");
    assert_mentions(process.out, "Start  dp=8,bn=4,accum=2 ", "error on seed 0\n", "Try    dp=2 ",
                    "hidden\n", "this error is dp=3,bn=2\n");
    assert_ends_with(process.out, "rankle repro " SYNCBN " --topology dp=3,bn=2 --seed 0\n");

    RANKLE(&process, 0, "shrink", "pipeline-backward-takes-newest", "--json", "--seed=7",
           "--topology=dp=2,pp=3,accum=6,schedule=interleaved,eager=1K");
    assert_last_cell(process.out, "pp=2,accum=2", 7);

    RANKLE(&process, 0, "shrink", "hsdp-second-broadcast-skips-synced-buffers", "--json",
           "--topology=dp=8,zero=3,shard=4");
    assert_last_cell(process.out, "dp=2,zero=1,shard=1", 0);
}

static void a_start_that_is_the_smallest_is_printed_last(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "shrink", SYNCBN, "--json");
    assert_mentions(process.out, "\"dp=2\"");
    assert_last_cell(process.out, "dp=3,bn=2", 0);
}

static void it_follows_the_finding_and_not_the_prediction(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "shrink", "misleads", "--seed=2", "--seeds=4", "--timeout=50");
    assert_mentions(process.out, "dp=1 ", "another finding: error", "dp=2 ",
                    "another finding: deadlock", "an odd crowd");
    assert_ends_with(process.out, " repro misleads --topology dp=3 --seed 3 --timeout 50\n");
    TROUBLES_IN_FOLDER(0, "shrink", "misleads", "--seeds=5", "-j3", "--json");
    assert_last_cell(process.out, "dp=3", 1);
    assert_int_equal(rk_test_files_in(state), 0);
}

static void a_start_that_shows_nothing_is_refused(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(2, "shrink", "misleads");
    assert_mentions(process.err, "nothing to shrink", "dp=5 with seed 0", "--seeds");
    TROUBLES_IN_FOLDER(3, "shrink", "misleads", "--topology=pp=2");
    assert_mentions(process.err, "no cell ran on pp=2: no pipelines here");
    rk_test_refuses(2, WORDS("shrink"), WORDS("rankle shrink CASE"));
    rk_test_refuses(2, WORDS("shrink", SYNCBN, "--topology=dp=0"), WORDS("dp must be"));
}

static void write_text(void **state, const char *name, const char *text) {
    rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
}

static void a_command_shrinks_to_a_world_size(void **state) {
    rk_test_process process;
    write_text(state, "late.yaml",
               "summary: It fails.\ncommand: [sh, -c]\nfaulty: ['test $WORLD_SIZE -lt 3']\n"
               "fixed: ['true']\nworlds: [5]\nfinding: error\n");
    TROUBLES_IN_FOLDER(0, "shrink", "late", "--cases", ".");
    assert_mentions(process.out, "dp=2 ", "hidden");
    assert_ends_with(process.out, " repro late --topology dp=3 --cases .\n");
}

static void a_case_without_a_faulty_variant_shrinks_if_it_fails(void **state) {
    rk_test_process process;
    write_text(
        state, "plain.yaml",
        "summary: It should run.\ncommand: [sh, -c, 'test $WORLD_SIZE -lt 2']\nworlds: [4]\n");
    TROUBLES_IN_FOLDER(0, "shrink", "plain", "--cases", ".");
    assert_mentions(process.out, "dp=1 ", "clean\n");
    assert_ends_with(process.out, " repro plain --topology dp=2 --cases .\n");
    RANKLE(&process, 2, "shrink", "conformance-formulas");
    assert_mentions(process.err, "conformance-formulas gives no finding on dp=1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_lowers_several_keys_at_once),
        cmocka_unit_test(a_start_that_is_the_smallest_is_printed_last),
        FOLDER_TEST(it_follows_the_finding_and_not_the_prediction),
        FOLDER_TEST(a_start_that_shows_nothing_is_refused),
        FOLDER_TEST(a_command_shrinks_to_a_world_size),
        FOLDER_TEST(a_case_without_a_faulty_variant_shrinks_if_it_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
