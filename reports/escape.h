// Text from cases, jobs and databases, written so that it stays text. Control characters and bytes
// that are not UTF-8 become question marks, or spaces if they are white space.
#pragma once

#include <stdio.h>

typedef enum {
    RK_FOR_TERMINAL,
    RK_FOR_XML,      // content or a quoted attribute
    RK_FOR_MARKDOWN, // as a code span, in which nothing links, mentions or formats; outside tables
} rk_dialect;

void rk_write_text(FILE *stream, rk_dialect dialect, const char *text);

// The first `length` bytes, for a terminal. Returns how many characters that is.
int rk_write_plainly(FILE *stream, const char *text, size_t length);

// Bash reads back exactly these bytes. What would not stay text is escaped inside $'...', so the
// result is one line that rk_write_text leaves as it is.
void rk_write_shell_word(FILE *stream, const char *word);
// A program and its arguments, up to a NULL, with spaces between.
void rk_write_shell_words(FILE *stream, const char *const *words);
// The same as a string, which the caller frees. NULL if memory ran out.
char *rk_shell_line(const char *const *words);

// Replaces the bytes that are not UTF-8.
void rk_mend_utf8(char *text);
