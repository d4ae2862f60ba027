#include "harness/lesson/script_flags.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "runtime/base/path.h"

static bool has_word(const char *const *words, const char *word) {
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words;
}

static bool is_in_name(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

// As a whole word, and before any comment.
static bool mentions(rk_line line, const char *word) {
    size_t length = strlen(word);
    const char *comment = memchr(line.start, '#', line.length);
    const char *end = comment ? comment : line.start + line.length;
    for (const char *at = line.start; (at = memmem(at, end - at, word, length)); at++)
        if ((at == line.start || !is_in_name(word[0]) || !is_in_name(at[-1])) &&
            (!is_in_name(word[length - 1]) || !is_in_name(at[length])))
            return true;
    return false;
}

static bool starts_with(rk_line line, const char *word) {
    return strncmp(line.start + line.indent, word, strlen(word)) == 0;
}

// The statement that starts on this line: what is indented below it, the bracket that closes it,
// and its `elif` and `else`. After a `return`, the next line is the other branch.
static rk_excerpt statement_at(const rk_source_file *script, int first) {
    int indent = rk_line_of(script, first).indent;
    int last = first;
    for (int next = first + 1; next <= script->lines.count; next++) {
        rk_line line = rk_line_of(script, next);
        if (line.length == 0)
            continue;
        bool goes_on = starts_with(line, "elif ") || starts_with(line, "else:") ||
                       starts_with(line, ")") || starts_with(line, "]") ||
                       (last > first && starts_with(rk_line_of(script, last), "return "));
        if (line.indent < indent || (line.indent == indent && !goes_on))
            break;
        last = next;
    }
    return (rk_excerpt){script, first, last};
}

// What the script calls the flag from here on: the name that the line assigns, or argparse's.
static rk_label name_given(rk_line line, const char *flag) {
    rk_label name = {""};
    if (mentions(line, "add_argument")) {
        name = rk_label_of(".%s", flag + strspn(flag, "-"));
        for (char *dash = name.text; (dash = strchr(dash, '-'));)
            *dash = '_';
        return name;
    }
    const char *start = line.start + line.indent;
    int length = 0;
    while (is_in_name(start[length]))
        length++;
    const char *sign = start + length + strspn(start + length, " ");
    return sign[0] == '=' && sign[1] != '=' ? rk_label_of("%.*s", length, start) : name;
}

static void add_uses(rk_script_flags *flags, const char *word) {
    const rk_source_file *script = &flags->script;
    rk_label flag = rk_label_of("%.*s", (int)strcspn(word, "="), word);
    rk_label name = {""};
    for (int number = 1; number <= script->lines.count; number++) {
        rk_line line = rk_line_of(script, number);
        bool quotes = mentions(line, rk_label_of("\"%s\"", flag.text).text) ||
                      mentions(line, rk_label_of("'%s'", flag.text).text);
        if (quotes || (name.text[0] && mentions(line, name.text)))
            rk_add_excerpt(&flags->lines, statement_at(script, number));
        if (quotes && !name.text[0])
            name = name_given(line, flag.text);
    }
}

static void add_own_words(rk_script_flags *flags, rk_label *own, const char *const *words,
                          const char *const *others) {
    for (; *words; words++)
        if (!has_word(others, *words)) {
            rk_text_append(own->text, sizeof own->text, "%s%s", own->text[0] ? " " : "", *words);
            add_uses(flags, *words);
        }
}

void rk_read_script_flags(rk_script_flags *flags, const rk_case_command *command) {
    *flags = (rk_script_flags){0};
    const char *const *word = command->faulty;
    while (*word && (fnmatch("*.py", *word, 0) != 0 || !has_word(command->fixed, *word)))
        word++;
    if (*word) {
        bool is_from_folder = command->folder && **word != '/';
        rk_path path =
            is_from_folder ? rk_path_of("%s/%s", command->folder, *word) : rk_path_of("%s", *word);
        rk_error ignored;
        rk_source_file_open(&flags->script, path.text, *word, &ignored);
    }
    add_own_words(flags, &flags->only_faulty, command->faulty, command->fixed);
    add_own_words(flags, &flags->only_fixed, command->fixed, command->faulty);
}

void rk_script_flags_close(rk_script_flags *flags) {
    rk_source_file_close(&flags->script);
}
