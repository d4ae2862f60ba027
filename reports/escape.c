#include "reports/escape.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    int bytes;
    int32_t code; // -1 for a byte that begins no character
} character;

static character decode(const char *text) {
    static const int32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const character broken = {1, -1};
    unsigned char lead = *text;
    if (lead < 0x80)
        return (character){1, lead};
    if (lead < 0xc0 || lead >= 0xf8)
        return broken;
    character found = {.bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2};
    found.code = lead & (0x7f >> found.bytes);
    for (int i = 1; i < found.bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return broken;
        found.code = found.code << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = found.code >= 0xd800 && found.code < 0xe000;
    return found.code < least[found.bytes] || found.code > 0x10ffff || is_surrogate ? broken
                                                                                    : found;
}

void rk_mend_utf8(char *text) {
    for (character next; *text; text += next.bytes)
        if ((next = decode(text)).code < 0)
            *text = '?';
}

// Besides controls: the marks that reorder what follows them, and the two that XML forbids.
static bool is_harmless(int32_t code) {
    return code >= ' ' && !(code >= 0x7f && code < 0xa0) && !(code >= 0x2028 && code <= 0x202e) &&
           !(code >= 0x2066 && code <= 0x2069) && code != 0xfffe && code != 0xffff;
}

static int write_characters(FILE *stream, const char *text, size_t length, bool as_xml) {
    int count = 0;
    for (const char *end = text + length; text < end; count++) {
        character next = decode(text);
        if (!is_harmless(next.code))
            fputc(isspace((unsigned char)*text) ? ' ' : '?', stream);
        else if (as_xml && strchr("<>&\"'", *text))
            fprintf(stream, "&#%d;", next.code);
        else
            fwrite(text, 1, next.bytes, stream);
        text += next.bytes;
    }
    return count;
}

int rk_write_plainly(FILE *stream, const char *text, size_t length) {
    return write_characters(stream, text, length, false);
}

// Its fence is longer than any run of backticks within it.
static void write_code_span(FILE *stream, const char *text) {
    size_t fence = 1;
    for (const char *at = text; (at = strchr(at, '`')); at += strspn(at, "`"))
        if (strspn(at, "`") >= fence)
            fence = strspn(at, "`") + 1;
    const char *padding = fence > 1 || !*text ? " " : "";
    for (size_t i = 0; i < fence; i++)
        fputc('`', stream);
    fputs(padding, stream);
    rk_write_plainly(stream, text, strlen(text));
    fputs(padding, stream);
    for (size_t i = 0; i < fence; i++)
        fputc('`', stream);
}

void rk_write_text(FILE *stream, rk_dialect dialect, const char *text) {
    if (dialect == RK_FOR_MARKDOWN)
        write_code_span(stream, text);
    else
        write_characters(stream, text, strlen(text), dialect == RK_FOR_XML);
}

// A browser copies a no-break space as a plain one.
static bool survives_copying(int32_t code) {
    return is_harmless(code) && code != 0xa0;
}

static bool needs_escapes(const char *word) {
    for (character next; *word; word += next.bytes)
        if (!survives_copying((next = decode(word)).code))
            return true;
    return false;
}

// Octal, because it ends after three digits in every shell, whatever follows.
static void write_with_escapes(FILE *stream, const char *word) {
    static const char special[] = "\n\t\r\\'";
    static const char letters[] = "ntr\\'";
    fputs("$'", stream);
    for (character next; *word; word += next.bytes) {
        next = decode(word);
        const char *found = strchr(special, *word);
        if (found)
            fprintf(stream, "\\%c", letters[found - special]);
        else if (survives_copying(next.code))
            fwrite(word, 1, next.bytes, stream);
        else
            for (int i = 0; i < next.bytes; i++)
                fprintf(stream, "\\%03o", (unsigned char)word[i]);
    }
    fputc('\'', stream);
}

static void write_in_quotes(FILE *stream, const char *word) {
    fputc('\'', stream);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", stream);
        else
            fputc(*word, stream);
    fputc('\'', stream);
}

static void write_word(FILE *stream, const char *word, const char *plain_marks) {
    bool plain = *word;
    for (const char *letter = word; *letter; letter++)
        plain = plain && (isalnum((unsigned char)*letter) || strchr(plain_marks, *letter));
    if (plain)
        fputs(word, stream);
    else if (needs_escapes(word))
        write_with_escapes(stream, word);
    else
        write_in_quotes(stream, word);
}

void rk_write_shell_word(FILE *stream, const char *word) {
    write_word(stream, word, "%+,-./:=@_");
}

void rk_write_shell_words(FILE *stream, const char *const *words) {
    if (!*words)
        return;
    write_word(stream, *words, "%+,-./:@_"); // with a bare "=", it would be an assignment
    while (*++words) {
        fputc(' ', stream);
        rk_write_shell_word(stream, *words);
    }
}

char *rk_shell_line(const char *const *words) {
    char *line = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&line, &size);
    if (!stream)
        return NULL;
    rk_write_shell_words(stream, words);
    fclose(stream);
    return line;
}
