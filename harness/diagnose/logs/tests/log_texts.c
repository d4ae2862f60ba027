#include "harness/diagnose/logs/tests/log_texts.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/path.h"

static rk_label summarize(const char *output) {
    json_t *lines = rk_test_json_lines(output);
    json_t *finding = json_object_get(json_array_get(lines, 0), "finding");
    const char *kind = json_string_value(json_object_get(finding, "kind"));
    json_t *sequence = json_object_get(finding, "sequence");
    char *suspects =
        json_dumps(json_object_get(json_array_get(lines, 0), "suspects"), JSON_COMPACT);
    rk_label verdict = rk_label_of(
        "%s%s %s", kind ? kind : "none",
        sequence ? rk_label_of(" %lld", json_integer_value(sequence)).text : "", suspects);
    free(suspects);
    json_decref(lines);
    return verdict;
}

void rk_test_expect_verdict(rk_test_process *process, const char *const *paths,
                            const char *expected) {
    const char *arguments[16] = {"diagnose", "--json"};
    for (int i = 0; paths[i]; i++)
        arguments[2 + i] = paths[i];
    rk_test_run(process, strncmp(expected, "none", strlen("none")) != 0,
                (rk_test_command){.arguments = arguments});
    rk_label verdict = summarize(process->out);
    if (strcmp(verdict.text, expected) != 0)
        fail_msg("%s: \"%s\" instead of \"%s\", from %s", paths[0], verdict.text, expected,
                 process->out);
}

rk_label rk_test_write_log(void **state, const char *name, const char *text) {
    rk_label path = rk_test_path(state, name);
    rk_label folder = path;
    *strrchr(folder.text, '/') = '\0';
    rk_error error;
    assert_int_equal(rk_make_folders(folder.text, &error), RK_OK);
    rk_test_write_file(path.text, text, strlen(text));
    return path;
}
