#include "harness/diagnose/logs/line_stream.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/logs/scan.h"
#include "runtime/base/array.h"

// Moves what is left to the front, and reads on. False if nothing more came.
static bool refill(rk_line_stream *stream) {
    size_t left = stream->end - stream->start;
    memmove(stream->buffer, stream->buffer + stream->start, left);
    size_t added = fread(stream->buffer + left, 1, RK_MAX_LOG_LINE + 1 - left, stream->file);
    stream->start = 0;
    stream->end = left + added;
    stream->buffer[stream->end] = '\0';
    return added > 0;
}

rk_status rk_line_stream_open(rk_line_stream *stream, FILE *file, rk_error *error) {
    static const struct {
        const char *magic, *format, *decoder;
    } encodings[] = {
        {"\x1f\x8b", "compressed with gzip", "zcat"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd", "zstdcat"},
        {"\xfd\x37zXZ", "compressed with xz", "xzcat"},
        {"BZh9", "compressed with bzip2", "bzcat"},
        {"PK\x03\x04", "a zip archive", "unzip -p"},
        {"\xff\xfe", "in UTF-16", "iconv -f UTF-16 -t UTF-8"},
        {"\xfe\xff", "in UTF-16", "iconv -f UTF-16 -t UTF-8"},
    };
    *stream =
        (rk_line_stream){.file = file, .buffer = calloc(RK_MAX_LOG_LINE + 2 + RK_LINE_PADDING, 1)};
    if (!stream->buffer)
        return rk_error_no_memory(error);
    refill(stream);
    for (int i = 0; i < RK_LENGTH(encodings); i++)
        if (rk_starts_with(stream->buffer, encodings[i].magic))
            return rk_error_set(error, RK_INVALID, "it is %s; use `%s FILE | rankle diagnose -`",
                                encodings[i].format, encodings[i].decoder);
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    stream->start = rk_starts_with(stream->buffer, byte_order_mark) ? strlen(byte_order_mark) : 0;
    return RK_OK;
}

// The length of the colour code or cursor movement here, or 0. Pastes spell the escape in several
// ways, or lose it.
static size_t escape_length(const char *text) {
    static const char *const escapes[] = {"\x1b[", "^[[",     "\\x1b[", "\\033[",
                                          "#033[", "\u241b[", "\ufffd["};
    for (int i = 0; i < RK_LENGTH(escapes); i++) {
        if (text[0] == escapes[i][0] && text[1] == escapes[i][1] &&
            rk_starts_with(text, escapes[i])) {
            size_t length = strlen(escapes[i]);
            length += strspn(text + length, "0123456789;?");
            return length + (text[length] != '\0');
        }
    }
    size_t digits =
        *text == '[' && isdigit((unsigned char)text[1]) ? strspn(text + 1, "0123456789;") : 0;
    return digits > 0 && text[1 + digits] == 'm' && text[2 + digits] != ']' ? digits + 2 : 0;
}

// What a web page or a word processor has put in place of ASCII. Gives its length, or 0.
static size_t read_typographic(const char *text, char *plain) {
    static const char *const forms[][2] = {
        {"\u00a0", " "}, {"\u2013", "-"}, {"\u2014", "-"}, {"\u201c", "\""}, {"\u201d", "\""}};
    for (int i = 0; i < RK_LENGTH(forms); i++)
        if (text[1] == forms[i][0][1] && rk_starts_with(text, forms[i][0])) {
            *plain = *forms[i][1];
            return strlen(forms[i][0]);
        }
    return 0;
}

// NULs go too: a file that several hosts append to can have runs of them.
static void clean(char *line, const char *end) {
    static const bool is_special[UINT8_MAX + 1] = {
        [0] = true,   [0x1b] = true, ['^'] = true,  ['\\'] = true, ['#'] = true,
        ['['] = true, [0xc2] = true, [0xe2] = true, [0xef] = true};
    char *kept = line;
    while (line < end) {
        size_t length = 0;
        if (is_special[(unsigned char)*line] && (length = *line ? escape_length(line) : 1) == 0)
            kept += (length = read_typographic(line, kept)) > 0;
        if (length == 0)
            *kept++ = *line++;
        line += length;
    }
    *kept = '\0';
}

static bool may_have_escapes(const char *line) {
    for (const char *at = line; (at = strchr(at, '[')); at++) {
        const char *end = at + 1;
        while ((*end >= '0' && *end <= '9') || *end == ';')
            end++;
        if ((at > line && at[-1] == '\x1b') || *end == 'm')
            return true;
    }
    return false;
}

// Where the line that starts the buffer ends. That may be the end of the buffer.
static char *find_end(const rk_line_stream *stream, bool *needs_cleaning) {
    char *at = stream->buffer + stream->start;
    for (;; at++) {
        at += strcspn(at, *needs_cleaning ? "\n\r" : "\n\r\xc2\xe2");
        if (*at == '\n' || *at == '\r' || at == stream->buffer + stream->end)
            return at;
        *needs_cleaning = true;
    }
}

char *rk_next_line(rk_line_stream *stream) {
    for (;;) {
        bool needs_cleaning = false;
        char *end = find_end(stream, &needs_cleaning);
        if (!*end) {
            if (refill(stream))
                continue;
            if (stream->end == 0)
                return NULL;
            stream->has_long_lines |= stream->end > RK_MAX_LOG_LINE;
            end = stream->buffer + stream->end;
        }
        char *line = stream->buffer + stream->start;
        stream->start = end - stream->buffer + (*end != '\0');
        *end = '\0';
        if (needs_cleaning || may_have_escapes(line))
            clean(line, end);
        if (*line)
            return line;
    }
}

void rk_line_stream_close(rk_line_stream *stream) {
    free(stream->buffer);
}
