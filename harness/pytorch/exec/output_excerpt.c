#include "harness/pytorch/exec/output_excerpt.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/text.h"

#define ELLIPSIS " ... "

enum { TAIL_BYTES = 64 << 10 };

static bool continues_a_character(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

void rk_copy_keeping_end(char *buffer, size_t size, const char *text) {
    size_t length = strlen(text);
    if (length < size) {
        rk_text_copy(buffer, size, text);
        return;
    }
    size_t head = size / 4;
    const char *tail = text + length - (size - 1 - head - strlen(ELLIPSIS));
    while (head > 0 && continues_a_character(text[head]))
        head--;
    while (continues_a_character(*tail))
        tail++;
    snprintf(buffer, size, "%.*s" ELLIPSIS "%s", (int)head, text, tail);
}

// Drops the sequences that colour text and move the cursor, NUL, and the CR of CRLF. Returns the
// new size.
static size_t drop_escapes(char *text, size_t size) {
    size_t kept = 0;
    for (size_t i = 0; i < size; i++)
        if (text[i] == '\033' && i + 1 < size && text[i + 1] == '[') {
            for (i += 2; i < size && text[i] >= ' ' && text[i] < '@';)
                i++;
        } else if (text[i] && (text[i] != '\r' || i + 1 == size || text[i + 1] != '\n')) {
            text[kept++] = text[i];
        }
    return kept;
}

static bool has_words(const char *text) {
    while (*text && !isalnum((unsigned char)*text) && isascii(*text))
        text++;
    return *text;
}

// Cuts the last piece that has words off the first `*size` bytes. Pieces end at '\n' or '\r'.
static const char *cut_last_piece(char *text, size_t *size, bool *is_redrawn) {
    while (*size > 0) {
        *is_redrawn = false;
        for (; *size > 0 && isspace((unsigned char)text[*size - 1]); --*size)
            *is_redrawn = text[*size - 1] == '\r' || (*is_redrawn && text[*size - 1] != '\n');
        text[*size] = '\0';
        while (*size > 0 && text[*size - 1] != '\n' && text[*size - 1] != '\r')
            --*size;
        *is_redrawn = *is_redrawn || (*size > 0 && text[*size - 1] == '\r');
        if (has_words(text + *size))
            return text + *size + strspn(text + *size, " \t");
    }
    return "";
}

// The size without the report. That begins with lines of torchrun's log, the last of which has the
// exit code.
static size_t drop_torchruns_report(char *text, size_t size) {
    text[size] = '\0';
    const char *end = text + size;
    for (const char *at = text; (at = strstr(at, "failed (exitcode: ")); at++)
        end = at;
    for (bool is_of_report = end < text + size; is_of_report && end > text;) {
        const char *newline = memrchr(text, '\n', end - 1 - text);
        const char *line = newline ? newline + 1 : text;
        is_of_report = end[-1] != '\n' || memmem(line, end - line, "elastic", strlen("elastic"));
        end = is_of_report ? line : end;
    }
    return end > text ? (size_t)(end - text) : size;
}

// Returns the size.
static size_t read_tail(const char *output, bool before_report, char tail[TAIL_BYTES + 1]) {
    size_t size = 0;
    FILE *stream = fopen(output, "re");
    if (stream) {
        if (fseek(stream, -TAIL_BYTES, SEEK_END) != 0)
            rewind(stream);
        size = drop_escapes(tail, fread(tail, 1, TAIL_BYTES, stream));
        fclose(stream);
    }
    return before_report ? drop_torchruns_report(tail, size) : size;
}

static rk_excerpt last_words(const char *output, bool before_report) {
    char tail[TAIL_BYTES + 1];
    size_t size = read_tail(output, before_report, tail);
    rk_excerpt last;
    bool is_redrawn = false;
    rk_copy_keeping_end(last.text, sizeof last.text, cut_last_piece(tail, &size, &is_redrawn));
    // A bar is drawn once more as it closes, which may be after the error.
    const char *before = "";
    while (is_redrawn && size > 0)
        before = cut_last_piece(tail, &size, &is_redrawn);
    if (!before[0] || is_redrawn)
        return last;
    rk_excerpt both;
    size_t half = sizeof both.text / 2;
    rk_copy_keeping_end(both.text, half - strlen(ELLIPSIS), before);
    rk_text_append(both.text, half, ELLIPSIS);
    rk_copy_keeping_end(both.text + strlen(both.text), sizeof both.text - strlen(both.text),
                        last.text);
    return both;
}

rk_excerpt rk_last_words_of(const char *output) {
    return last_words(output, false);
}

rk_excerpt rk_last_words_of_ranks(const char *output) {
    return last_words(output, true);
}

rk_excerpt rk_last_lines_of_ranks(const char *output) {
    char tail[TAIL_BYTES + 1];
    size_t size = read_tail(output, true, tail);
    rk_excerpt last = {""};
    size_t kept = size < sizeof last.text ? size : sizeof last.text - 1;
    memcpy(last.text, tail + size - kept, kept);
    return last;
}
