// What worked with release 0.1.0 still works. releases/0.1.0/README.md describes the fixtures, and
// reports/tests/fixtures_test.c opens the release's database.
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/tests/program.h"
#include "harness/workload/tests/pytorch.h"
#include "runtime/base/file.h"

#define RELEASE "releases/0.1.0"

// The caller frees it. A zero follows the bytes.
static char *contents_of(const char *path, size_t *size) {
    char *bytes = NULL;
    rk_error error;
    if (rk_file_read(path, INT32_MAX, &bytes, size, &error) != RK_OK)
        fail_msg("%s", error.message);
    bytes = realloc(bytes, *size + 1);
    assert_non_null(bytes);
    bytes[*size] = '\0';
    return bytes;
}

// Returns how many lines there are.
static int for_each_line(const char *path, void (*check)(void *user, const char *line),
                         void *user) {
    char *text = contents_of(path, &(size_t){0});
    int count = 0;
    for (char *rest = text; *rest; count++) {
        check(user, strsep(&rest, "\n"));
        assert_non_null(rest);
    }
    free(text);
    return count;
}

// In the test's folder.
static void run_with_released_cases(void **state, rk_test_process *process, int status,
                                    const char *const *arguments) {
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%s/" RELEASE "/rankle", getenv("RANKLE_BUILD"));
    rk_test_run(process, status,
                (rk_test_command){.arguments = arguments, .program = program, .folder = *state});
}

static void check_verdict(void *database, const char *line) {
    char query[512];
    snprintf(query, sizeof query,
             "SELECT count(*) FROM results WHERE printf('%%s|%%s|%%s|%%s|%%s', case_name, variant,"
             " topology, verdict, finding_kind) = '%s'",
             line);
    if (strcmp(rk_test_query(database, query).text, "1") != 0)
        fail_msg("the run has no cell %s", line);
}

static void its_case_files_keep_their_verdicts(void **state) {
    rk_test_process process;
    run_with_released_cases(state, &process, 0, WORDS("run"));
    assert_int_equal(for_each_line(RELEASE "/verdicts.txt", check_verdict, FOLDERS_DATABASE), 658);
    assert_rows(FOLDERS_DATABASE, "SELECT count(*), count(DISTINCT case_name) FROM results",
                "658|65");
}

static void check_name(void *cases, const char *line) {
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *listed = json_array_get(cases, i);
        rk_label name = rk_label_of("%s/%s", json_string_value(json_object_get(listed, "family")),
                                    json_string_value(json_object_get(listed, "case")));
        if (strcmp(name.text, line) == 0)
            return;
    }
    fail_msg("the case %s is gone", line);
}

static void assert_lists_every_name(const char *output) {
    json_t *cases = rk_test_json_lines(output);
    assert_int_equal(for_each_line(RELEASE "/names.txt", check_name, cases), 71);
    json_decref(cases);
}

// The second listing shows that the release's YAML cases are still read.
static void its_case_names_and_families_remain(void **state) {
    rk_test_process process;
    RANKLE(&process, 0, "list", "--json");
    assert_lists_every_name(process.out);
    run_with_released_cases(state, &process, 0, WORDS("list", "--json"));
    assert_lists_every_name(process.out);
}

// The help is printed from the parser's own table, with a placeholder in capitals for each value.
static void check_flag(void *process_, const char *line) {
    rk_test_process *process = process_;
    char command[32];
    char flag[32];
    char value[8];
    bool took_value = sscanf(line, "%31s %31s %7s", command, flag, value) == 3;
    RANKLE(process, 0, "help", command);
    rk_label start = rk_label_of("\n  %s ", flag);
    const char *found = strstr(process->out, start.text);
    if (!found || took_value != (isupper((unsigned char)found[strlen(start.text)]) != 0))
        fail_msg("this is no longer offered: rankle %s", line);
}

static void its_commands_keep_their_flags(void **state) {
    (void)state;
    rk_test_process process;
    assert_int_equal(for_each_line(RELEASE "/flags.txt", check_flag, &process), 102);
}

// Adds "PATH" and "PATH TYPE" to the set `seen`, for the value and all that is in it.
static void note_fields(json_t *seen, const char *path, json_t *value) {
    static const char *const types[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null"};
    json_object_set_new(seen, path, json_true());
    json_object_set_new(seen, rk_label_of("%s %s", path, types[json_typeof(value)]).text,
                        json_true());
    for (size_t i = 0; i < json_array_size(value); i++)
        note_fields(seen, rk_label_of("%s[]", path).text, json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        note_fields(seen, rk_label_of("%s.%s", path, json_object_iter_key(at)).text,
                    json_object_iter_value(at));
}

// A field that was only ever null may have any type.
static void assert_has_fields(const char *words, const char *output, json_t *fields) {
    json_t *lines = rk_test_json_lines(output);
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(lines); i++)
        note_fields(seen, "", json_array_get(lines, i));
    for (void *at = json_object_iter(fields); at; at = json_object_iter_next(fields, at)) {
        const char *path = json_object_iter_key(at);
        const char *type = json_string_value(json_object_iter_value(at));
        if (!json_object_get(seen,
                             strcmp(type, "null") ? rk_label_of("%s %s", path, type).text : path))
            fail_msg("`rankle %s` no longer prints the field %s (%s)", words, path, type);
    }
    json_decref(seen);
    json_decref(lines);
}

static void check_call(void *state, const char *line) {
    json_t *call = json_loads(line, 0, NULL);
    const char *words = NULL;
    int status = 0;
    json_t *fields = NULL;
    assert_int_equal(
        json_unpack(call, "{s:s, s:i, s:o}", "words", &words, "status", &status, "fields", &fields),
        0);
    print_message("rankle %s\n", words);
    char copy[512];
    snprintf(copy, sizeof copy, "%s", words);
    const char *arguments[32] = {NULL};
    char *rest = copy;
    for (int i = 0; rest && i + 1 < RK_LENGTH(arguments); i++)
        arguments[i] = strsep(&rest, " ");
    rk_test_process process;
    run_with_released_cases(state, &process, status, arguments);
    if (json_object_size(fields) > 0)
        assert_has_fields(words, process.out, fields);
    json_decref(call);
}

static void its_commands_keep_their_exit_codes_and_json_fields(void **state) {
    char release[PATH_MAX];
    assert_non_null(realpath(RELEASE, release));
    assert_int_equal(symlink(release, rk_test_path(state, "release").text), 0);
    size_t size = 0;
    char *database = contents_of("reports/tests/fixtures/version-1.db", &size);
    rk_test_write_file(rk_test_path(state, "released.db").text, database, size);
    free(database);
    assert_int_equal(for_each_line(RELEASE "/calls.jsonl", check_call, state), 39);
}

static void assert_holds_every_tensor(const char *path, const char *released_path) {
    rk_safetensors file = rk_test_read_tensors(path);
    rk_safetensors released = rk_test_read_tensors(released_path);
    assert_true(released.tensors.count > 0);
    RK_EACH(wanted, released.tensors) {
        const rk_stored_tensor *found = rk_safetensors_find(&file, wanted->name);
        if (!found || !rk_shape_equal(found->shape, wanted->shape) ||
            rk_test_distance(wanted, found) != 0)
            fail_msg("%s of %s was lost or changed", wanted->name, released_path);
    }
    rk_safetensors_close(&file);
    rk_safetensors_close(&released);
}

// Saved again before any step, a checkpoint must hold just what it held. The steps after that round
// differently from one processor to another, so their result gets the workloads' tolerance.
static void assert_resumes(void **state, const char *name, const char *topology) {
    rk_label folder = rk_label_of(RELEASE "/%s", name);
    rk_label workload = rk_label_of("%s/workload.yaml", folder.text);
    rk_label checkpoint = rk_label_of("%s/checkpoint.safetensors", folder.text);
    rk_label saved = rk_test_path(state, "saved");
    rk_label out = rk_test_path(state, "out");
    rk_test_process process;
    RANKLE(&process, 0, "train", workload.text, "--topology", topology, "--epochs=2", "--resume",
           checkpoint.text, "--out", out.text, "--stop-after=3", "--checkpoint", saved.text);
    assert_holds_every_tensor(saved.text, checkpoint.text);
    RANKLE(&process, 0, "train", workload.text, "--topology", topology, "--epochs=2", "--resume",
           checkpoint.text, "--out", out.text);
    double error = rk_test_worst_error(folder.text, "resumed.safetensors", out.text);
    if (error > RK_TEST_TOLERANCE)
        fail_msg("%s, resumed on %s, is off by %g", name, topology, error);
}

static void its_checkpoints_open_whole_and_resume(void **state) {
    assert_resumes(state, "transformer", "dp=2,zero=1");
    assert_resumes(state, "transformer", "pp=2,tp=2");
    assert_resumes(state, "conv-localbn", "dp=3,accum=2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(its_case_files_keep_their_verdicts),
        FOLDER_TEST(its_case_names_and_families_remain),
        cmocka_unit_test(its_commands_keep_their_flags),
        FOLDER_TEST(its_commands_keep_their_exit_codes_and_json_fields),
        FOLDER_TEST(its_checkpoints_open_whole_and_resume),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
