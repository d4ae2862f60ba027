#include "reports/replay.h"

#include <stdlib.h>
#include <string.h>

#include "harness/tests/program.h"
#include "reports/escape.h"
#include "reports/tests/command_runs.h"
#include "runtime/base/file.h"

static void assert_replay(const char *line, const char *topology, double timeout,
                          const char *expected) {
    char text[256] = "";
    FILE *stream = fmemopen(text, sizeof text - 1, "w");
    assert_non_null(stream);
    rk_invocation invocation = {
        .program = "my build/rankle", .timeout = timeout, .backend = "exec", .device = "own"};
    rk_write_replay(stream, invocation, "a", line, topology, 0);
    fclose(stream);
    assert_string_equal(text, expected);
}

static void a_commands_line_gets_the_world_and_the_timeout(void **state) {
    (void)state;
    assert_replay("rankle repro a --topology dp={world}", "dp=4", 0,
                  "'my build/rankle' repro a --topology dp=4");
    assert_replay("rankle repro a --topology dp={world}", "pp=2", 0,
                  "'my build/rankle' repro a --topology pp=2");
    assert_replay("rankle exec --world {world} -- echo dp={world}", "dp=2", 9,
                  "'my build/rankle' exec --world 2 --timeout 9 -- echo dp={world}");
}

static void a_word_is_quoted_no_more_than_it_needs(void **state) {
    (void)state;
    char text[256] = "";
    FILE *stream = fmemopen(text, sizeof text - 1, "w");
    rk_write_shell_words(stream,
                         WORDS("a=b", "--lr=0.1", "", "it's \u00e9", "a\n\t'\\", "\0337\xff"));
    fclose(stream);
    assert_string_equal(text,
                        "'a=b' --lr=0.1 '' 'it'\\''s \u00e9' $'a\\n\\t\\'\\\\' $'\\0337\\377'");
}

// Together they are far longer than any buffer of a report.
enum { WORD_COUNT = 1500, MOST_PIECES = 8, WORD_SIZE = 8 * MOST_PIECES };

typedef struct {
    char text[WORD_COUNT][WORD_SIZE];
    const char *list[WORD_COUNT + 1];
} random_words;

static unsigned next_random(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(*seed >> 33);
}

static void draw_words(random_words *words, int count, uint64_t seed) {
    static const char *const pieces[] = {
        "\n", "\t",      "\r",  " ",     "  ",     "'",      "\"",           "\\",      "`",
        "$x", "$'",      "!!",  "~",     "*",      "#",      "&lt;",         "7",       "a",
        "--", "{world}", "dp=", "{a,b}", "\u00e9", "\u00a0", "\xe2\x80\xa8", "\xe4\xb8"};
    *words = (random_words){0};
    for (int i = 0; i < count; i++) {
        char *end = words->text[i];
        words->list[i] = end;
        for (unsigned left = next_random(&seed) % MOST_PIECES; left > 0; left--)
            if (next_random(&seed) % 4 == 0)
                *end++ = (char)(1 + next_random(&seed) % 255);
            else
                end = stpcpy(end, pieces[next_random(&seed) % RK_LENGTH(pieces)]);
    }
}

// Bash runs the line as if it were typed, with a `rankle` that notes the words after its "--".
static void assert_bash_reads(void **state, const char *line, const char *const *words) {
    FILE *script = fopen(rk_test_path(state, "replay.sh").text, "w");
    assert_non_null(script);
    fprintf(script,
            "rankle() { while [ \"$1\" != -- ]; do shift; done; shift; printf '%%s\\0' \"$@\" "
            ">words; }\n"
            "set -o history -o histexpand\n%.*s\n",
            (int)strcspn(line, "\n"), line);
    assert_int_equal(fclose(script), 0);
    for (const char *const *locale = WORDS("LC_ALL=C", "LC_ALL=C.UTF-8"); *locale; locale++) {
        rk_label path = rk_test_path(state, "words");
        remove(path.text);
        rk_test_process process;
        rk_test_run(&process, 0,
                    (rk_test_command){WORDS(*locale, "bash", "replay.sh"), .folder = *state,
                                      .program = "/usr/bin/env"});
        char *bytes = NULL;
        size_t size = 0;
        rk_error error;
        assert_int_equal(rk_file_read(path.text, INT32_MAX, &bytes, &size, &error), RK_OK);
        size_t at = 0;
        for (const char *const *word = words; *word; at += strlen(*word++) + 1) {
            assert_true(at < size);
            assert_string_equal(bytes + at, *word);
        }
        assert_int_equal(at, size);
        free(bytes);
    }
}

static const char *replay_in(const char *text) {
    const char *line = strstr(text, "rankle exec --world 2 ");
    assert_non_null(line);
    return line;
}

// A failed run of a command with these words.
static void store_failure(void **state, const char *const *words) {
    char *line = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&line, &size);
    assert_non_null(stream);
    fputs("rankle exec --world {world} -- ", stream);
    rk_write_shell_words(stream, words);
    fclose(stream);
    rk_result result = rk_test_command_cell("a", NULL, NULL);
    result.verdict = "fail";
    result.reason = "staged";
    rk_test_store_run(FOLDERS_DATABASE, &result, 1, line);
    free(line);
}

static void any_words_come_back_through_bash_from_every_format(void **state) {
    random_words words;
    rk_test_process process;
    draw_words(&words, WORD_COUNT, 1);
    store_failure(state, words.list);
    TROUBLES_IN_FOLDER(1, "report");
    assert_bash_reads(state, replay_in(process.out), words.list);

    TROUBLES_IN_FOLDER(1, "report", "--out=out.xml");
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("xmllint", "--xpath", "string(//failure)", "out.xml"),
                                  .folder = *state, .program = "/usr/bin/env"});
    assert_bash_reads(state, replay_in(process.out), words.list);

    // Markdown leaves out a long line.
    for (uint64_t seed = 2; seed < 10; seed++) {
        draw_words(&words, 8, seed);
        store_failure(state, words.list);
        TROUBLES_IN_FOLDER(1, "report", "--format=markdown");
        size_t start = replay_in(process.out) - process.out;
        char *end = process.out + start + strcspn(process.out + start, "\n");
        while (end[-1] == '`')
            *--end = '\0';
        assert_bash_reads(state, process.out + start, words.list);
    }
}

static void exec_prints_a_replay_with_the_lines_of_a_script(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(1, "exec", "--", "sh", "-c", "true\n\texit 3", "", "{world}");
    const char *line = strstr(process.out, " exec --world 2 ");
    assert_non_null(line);
    assert_bash_reads(state, rk_label_of("rankle%.80s", line).text,
                      WORDS("sh", "-c", "true\n\texit 3", "", "{world}"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commands_line_gets_the_world_and_the_timeout),
        cmocka_unit_test(a_word_is_quoted_no_more_than_it_needs),
        FOLDER_TEST(any_words_come_back_through_bash_from_every_format),
        FOLDER_TEST(exec_prints_a_replay_with_the_lines_of_a_script),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
