#include "harness/diagnose/logs/scan.h"

#include <ctype.h>
#include <string.h>

#include "harness/diagnose/snapshot.h"

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

// Each of these gives the end of its field, or NULL.
static const char *read_decimal(const char *at, int64_t *value) {
    enum { MOST_DIGITS = 18 };
    bool is_negative = *at == '-';
    const char *first = at += is_negative;
    int64_t size = 0;
    for (; is_digit(*at) && at - first < MOST_DIGITS; at++)
        size = 10 * size + *at - '0';
    if (at == first || is_digit(*at))
        return NULL;
    *value = is_negative ? -size : size;
    return at;
}

static const char *read_rank(const char *at, int *rank) {
    int64_t value = -1;
    at = read_decimal(at, &value);
    if (value < 0 || value >= RK_MAX_SNAPSHOT_RANKS)
        return NULL;
    *rank = (int)value;
    return at;
}

static const char *read_hexadecimal(const char *at, uint64_t *value) {
    const char *first = at += at[0] == '0' && at[1] == 'x' ? 2 : 0;
    uint64_t bits = 0;
    for (; is_digit(*at) || (*at >= 'a' && *at <= 'f'); at++)
        bits = bits << 4 | (is_digit(*at) ? *at - '0' : *at - 'a' + 10);
    *value = bits;
    return at > first ? at : NULL;
}

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '.' || c == '-';
}

static const char *read_word(const char *at, rk_label *word) {
    size_t length = 0;
    for (; is_in_word(*at); at++)
        if (length + 1 < sizeof word->text)
            word->text[length++] = *at;
    word->text[length] = '\0';
    return length > 0 ? at : NULL;
}

static const char *skip_digits(const char *at) {
    const char *first = at;
    while (is_digit(*at))
        at++;
    return at > first ? at : NULL;
}

static const char *match(const char *at, const char *pattern, va_list fields) {
    for (; at && *pattern; pattern++) {
        if (*pattern == ' ') {
            while (*at == ' ')
                at++;
        } else if (*pattern != '%') {
            at = *at == *pattern ? at + 1 : NULL;
        } else if (*++pattern == 'd') {
            at = read_decimal(at, va_arg(fields, int64_t *));
        } else if (*pattern == 'r') {
            at = read_rank(at, va_arg(fields, int *));
        } else if (*pattern == 'x') {
            at = read_hexadecimal(at, va_arg(fields, uint64_t *));
        } else {
            at = *pattern == 'w' ? read_word(at, va_arg(fields, rk_label *)) : skip_digits(at);
        }
    }
    return at;
}

bool rk_scan(const char **text, const char *pattern, ...) {
    va_list fields;
    va_start(fields, pattern);
    const char *end = match(*text, pattern, fields);
    va_end(fields);
    *text = end ? end : *text;
    return end != NULL;
}

bool rk_scan_after(const char *text, const char *key, const char *pattern, ...) {
    const char *found = strstr(text, key);
    va_list fields;
    va_start(fields, pattern);
    bool matches = found && match(found + strlen(key), pattern, fields);
    va_end(fields);
    return matches;
}

// Most parts are ruled out by a byte that the text lacks, which is quicker than to search for them.
bool rk_mentions_any(const char *text, const char *const *parts) {
    bool has[UINT8_MAX + 1] = {0};
    for (const char *at = text; *at; at++)
        has[(unsigned char)*at] = true;
    for (; *parts; parts++) {
        const char *at = *parts;
        while (has[(unsigned char)*at])
            at++;
        if (!*at && strstr(text, *parts))
            return true;
    }
    return false;
}

const char *rk_word_before(const char *first, const char *end) {
    while (end > first && is_in_word(end[-1]))
        end--;
    return end;
}

// -1 unless there are two digits here.
static int pair_at(const char *at) {
    return is_digit(at[0]) && is_digit(at[1]) ? 10 * (at[0] - '0') + at[1] - '0' : -1;
}

int rk_time_of_day(const char *text, const char *end) {
    for (const char *at = text; end - at >= (ptrdiff_t)strlen("HH:MM:SS"); at++)
        if (at[2] == ':' && at[5] == ':' && (pair_at(at) | pair_at(at + 3) | pair_at(at + 6)) >= 0)
            return 3600 * pair_at(at) + 60 * pair_at(at + 3) + pair_at(at + 6);
    return -1;
}

// FNV-1a, which is quick on the few bytes of a name.
uint64_t rk_hash_text(uint64_t hash, const char *text, const char *end) {
    for (; text < end; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

rk_label rk_location_label(const char *path, int64_t line) {
    enum { LONGEST_PATH = 100 };
    size_t length = strlen(path);
    return rk_label_of("%s:%lld", path + (length > LONGEST_PATH ? length - LONGEST_PATH : 0),
                       (long long)line);
}
