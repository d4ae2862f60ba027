#include "harness/base/yaml.h"

#include <string.h>
#include <unistd.h>

#include "reports/tests/support.h"
#include "runtime/base/array.h"
#include "runtime/base/tests/folder.h"

// "COUNT RATE FLAG KIND", or else the error.
static rk_error read_file(const char *path) {
    static const char *const keys[] = {"count", "rate", "flag", "kind", NULL};
    static const char *const kinds[] = {"sgd", "adamw", NULL};
    rk_yaml yaml;
    const yaml_node_t *root = rk_yaml_open(&yaml, path);
    rk_yaml_is_mapping(&yaml, root, "a sample", keys);
    int count = rk_yaml_integer(&yaml, rk_yaml_optional(&yaml, root, "count"), 0, 9999, 0);
    double rate = rk_yaml_real(&yaml, rk_yaml_optional(&yaml, root, "rate"), 0, 99, 0);
    bool flag = rk_yaml_boolean(&yaml, rk_yaml_optional(&yaml, root, "flag"), false);
    int kind = rk_yaml_choice(&yaml, rk_yaml_optional(&yaml, root, "kind"), kinds);
    rk_error result = yaml.error;
    if (!rk_yaml_failed(&yaml))
        rk_error_set(&result, RK_OK, "%d %g %d %s", count, rate, flag, kinds[kind]);
    rk_yaml_close(&yaml);
    return result;
}

static rk_error read_bytes(void **state, const void *bytes, size_t size) {
    rk_test_write_file(rk_test_path(state, "f").text, bytes, size);
    return read_file(rk_test_path(state, "f").text);
}

static rk_error read_text(void **state, const char *text) {
    return read_bytes(state, text, strlen(text));
}

static void every_usual_form_reads_the_same(void **state) {
    static const char *const forms[] = {
        "count: 1000\nrate: 0.5\nflag: true\nkind: adamw\n",
        "\xef\xbb\xbf# Zürich\r\ncount: 1_000 # rows\r\nrate:\t.5\r\nflag: Yes\r\nkind: AdamW",
        "---\nCount: 1e3\nrate: 5E-1\nflag: ON\nkind: 'adamw'\n...\n",
        "count: +1000.0\rrate: '0.50'\rflag: y\rkind: adamw\r",
        "{\n\t\"count\":1000,\n\t\"rate\":0.5,\n\t\"flag\":true,\n\t\"kind\":\"adam\\u0077\"\n}",
    };
    for (int i = 0; i < RK_LENGTH(forms); i++)
        assert_string_equal(read_text(state, forms[i]).message, "1000 0.5 1 adamw");
    const uint_least16_t wide[] = u"\ufeffcount: 7\r\n";
    assert_string_equal(read_bytes(state, wide, sizeof wide - sizeof *wide).message, "7 0 0 sgd");
}

static void what_is_ambiguous_gets_its_line(void **state) {
    static const char *const table[][2] = {
        {"count: 1,000", "a whole number"},
        {"count: 1__0", "a whole number"},
        {"count: +010", "leading zero"},
        {"rate: 010", "leading zero"},
        {"rate: 0,5", "a number from 0 to 99"},
        {"FLAG: no", "given twice"},
        {"\tcount: 1", "indent with spaces"},
        {"# Z\xfcrich", "UTF-8"},
        {"kind: \"sgd\\0\"", "NUL"},
    };
    for (int i = 0; i < RK_LENGTH(table); i++)
        assert_mentions(read_text(state, rk_label_of("flag: yes\n%s\n", table[i][0]).text).message,
                        "/f:2:", table[i][1]);
}

static rk_error read_repeated(void **state, const char *piece, int times) {
    char *text = test_calloc(times, strlen(piece) + 1);
    char *end = text;
    for (int i = 0; i < times; i++)
        end = stpcpy(end, piece);
    rk_error result = read_text(state, text);
    test_free(text);
    return result;
}

static void size_nesting_and_aliases_are_limited(void **state) {
    assert_mentions(read_repeated(state, "[", RK_MAX_YAML_BYTES).message, "/f:1:", "32 levels");
    assert_mentions(read_repeated(state, "- &a 1\n", 1001).message, "/f:1001:", "more anchors");
    assert_mentions(read_text(state, "&a [*a]").message, "/f:1:", "through aliases");
    char doubling[1024] = "- &0 word\n";
    for (int i = 1; i < 30; i++)
        rk_text_append(doubling, sizeof doubling, "- &%d [*%d, *%d]\n", i, i - 1, i - 1);
    assert_mentions(read_text(state, doubling).message, "aliases written out");
    assert_int_equal(truncate(rk_test_path(state, "f").text, RK_MAX_YAML_BYTES + 1), 0);
    assert_mentions(read_file(rk_test_path(state, "f").text).message, "limit of 1.0 MiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_usual_form_reads_the_same),
        FOLDER_TEST(what_is_ambiguous_gets_its_line),
        FOLDER_TEST(size_nesting_and_aliases_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
