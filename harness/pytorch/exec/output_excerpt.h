// Quoting what a job has printed or raised, so that the cause is kept. That stands at the end.
#pragma once

#include <stddef.h>

typedef struct {
    char text[400];
} rk_excerpt;

// The last line of a file that has words, as a terminal would show it; or nothing. If that line is
// a progress bar's, the last plain line before it is quoted too.
rk_excerpt rk_last_words_of(const char *output);

// The same, from before the report with which torchrun ends, if there is one.
rk_excerpt rk_last_words_of_ranks(const char *output);

// The last few lines from before that report. Those of a traceback have the failing statement.
rk_excerpt rk_last_lines_of_ranks(const char *output);

// As rk_text_copy, but what does not fit is left out after the first few words.
void rk_copy_keeping_end(char *buffer, size_t size, const char *text);
