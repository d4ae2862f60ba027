// JSON into the same values as a pickle gives, so that one reader serves both.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/flight_recorder/parsed_value.h"

typedef struct {
    rk_arena *arena;
    char *next, *end;
    const char *problem;
} parser;

static rk_parsed *fail(parser *p, const char *problem) {
    if (!p->problem)
        p->problem = p->next == p->end ? "it is cut short" : problem;
    return NULL;
}

static rk_parsed *make(parser *p, rk_parsed value) {
    rk_parsed *made = rk_parsed_new(p->arena, value);
    return made ? made : fail(p, "it holds more than fits in memory");
}

static void skip_space(parser *p) {
    while (p->next < p->end &&
           (*p->next == ' ' || *p->next == '\n' || *p->next == '\r' || *p->next == '\t'))
        p->next++;
}

static bool take(parser *p, char wanted) {
    bool found = p->next < p->end && *p->next == wanted;
    p->next += found;
    return found;
}

static bool take_mark(parser *p, char wanted) {
    skip_space(p);
    return take(p, wanted);
}

static bool take_word(parser *p, const char *word) {
    size_t length = strlen(word);
    bool found = (size_t)(p->end - p->next) >= length && memcmp(p->next, word, length) == 0;
    p->next += found ? length : 0;
    return found;
}

// Writes what follows a backslash as UTF-8, which is never longer. A surrogate becomes '?'.
static bool unescape(parser *p, char **out) {
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    for (int i = 0; letters[i]; i++)
        if (take(p, letters[i])) {
            *(*out)++ = meanings[i];
            return true;
        }
    char digits[5] = {0};
    if (!take(p, 'u'))
        return false;
    for (int i = 0; i < 4; i++) {
        if (p->next == p->end || !isxdigit((unsigned char)*p->next))
            return false;
        digits[i] = *p->next++;
    }
    unsigned long code = strtoul(digits, NULL, 16);
    code = code >= 0xd800 && code < 0xe000 ? '?' : code;
    int more = (code >= 0x80) + (code >= 0x800);
    *(*out)++ = (char)((more == 2 ? 0xe0 : more == 1 ? 0xc0 : 0) | code >> (6 * more));
    while (more--)
        *(*out)++ = (char)(0x80 | (code >> (6 * more) & 0x3f));
    return true;
}

// After its opening quote.
static rk_parsed *parse_text(parser *p) {
    char *text = p->next;
    char *out = text;
    while (p->next < p->end) {
        char next = *p->next++;
        if (next == '"')
            return make(
                p, (rk_parsed){.kind = RK_PARSED_TEXT, .count = (int)(out - text), .text = text});
        if (next != '\\')
            *out++ = next;
        else if (!unescape(p, &out))
            break;
    }
    return fail(p, "a string has a bad escape");
}

static bool take_digits(parser *p) {
    const char *first = p->next;
    while (p->next < p->end && *p->next >= '0' && *p->next <= '9')
        p->next++;
    return p->next > first;
}

static rk_parsed *parse_number(parser *p) {
    int sign = take(p, '-') ? -1 : 1;
    const char *digit = p->next;
    bool sound = take_digits(p);
    bool whole = true;
    int64_t integer = 0;
    for (; whole && digit < p->next; digit++)
        whole = !__builtin_mul_overflow(integer, 10, &integer) &&
                !__builtin_add_overflow(integer, sign * (*digit - '0'), &integer);
    const char *end_of_integer = p->next;
    if (sound && take(p, '.'))
        sound = take_digits(p);
    if (sound && (take(p, 'e') || take(p, 'E'))) {
        if (!take(p, '+'))
            take(p, '-');
        sound = take_digits(p);
    }
    if (!sound)
        return fail(p, "a value is expected");
    whole = whole && p->next == end_of_integer;
    return make(
        p, (rk_parsed){.kind = whole ? RK_PARSED_INTEGER : RK_PARSED_REAL, .integer = integer});
}

static rk_parsed *parse_value(parser *p, int depth);

// After its opening bracket.
static rk_parsed *parse_container(parser *p, rk_parsed_kind kind, int depth) {
    bool keyed = kind == RK_PARSED_DICT;
    char closing = keyed ? '}' : ']';
    if (depth == RK_MAX_NESTING)
        return fail(p, "it is nested too deeply");
    rk_parsed *container = make(p, (rk_parsed){.kind = kind});
    if (!container || take_mark(p, closing))
        return container;
    do {
        rk_parsed *pair[2] = {0};
        if (keyed && !(take_mark(p, '"') && (pair[0] = parse_text(p)) && take_mark(p, ':')))
            return fail(p, "a key and a colon are expected");
        pair[keyed] = parse_value(p, depth + 1);
        if (!pair[keyed] || !rk_parsed_extend(p->arena, container, pair, 1 + keyed))
            return fail(p, "it holds more than fits in memory");
    } while (take_mark(p, ','));
    return take(p, closing) ? container : fail(p, "a comma or a closing bracket is expected");
}

static rk_parsed *parse_value(parser *p, int depth) {
    if (take_mark(p, '"'))
        return parse_text(p);
    if (take(p, '{'))
        return parse_container(p, RK_PARSED_DICT, depth);
    if (take(p, '['))
        return parse_container(p, RK_PARSED_LIST, depth);
    if (take_word(p, "null"))
        return make(p, (rk_parsed){.kind = RK_PARSED_NONE});
    bool truth = take_word(p, "true");
    if (truth || take_word(p, "false"))
        return make(p, (rk_parsed){.kind = RK_PARSED_INTEGER, .integer = truth});
    return parse_number(p);
}

rk_status rk_parse_json(rk_arena *arena, char *bytes, size_t size, const rk_parsed **root,
                        rk_error *error) {
    parser p = {.arena = arena, .next = bytes, .end = bytes + size};
    *root = parse_value(&p, 0);
    skip_space(&p);
    if (p.next < p.end)
        *root = fail(&p, "more follows the value");
    return *root ? RK_OK
                 : rk_error_set(error, RK_INVALID, "byte %td of the JSON: %s", p.next - bytes,
                                p.problem);
}
