// A log's lines, one at a time and in constant memory, as a terminal would have shown them: without
// colour codes, and with each repaint of a progress bar as a line of its own.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "runtime/base/error.h"

enum { RK_MAX_LOG_LINE = 1 << 16 };

typedef struct {
    FILE *file;
    char *buffer;
    size_t start, end; // of the bytes that are not handed out yet
    bool has_long_lines;
} rk_line_stream;

// Refuses a file that is compressed or in UTF-16. The file stays the caller's. Close the stream
// whether or not this succeeds.
rk_status rk_line_stream_open(rk_line_stream *stream, FILE *file, rk_error *error);

// The next line that is not empty, or NULL at the end. The caller may change it, and read
// RK_LINE_PADDING bytes past its end. A line of more than RK_MAX_LOG_LINE bytes comes in pieces.
char *rk_next_line(rk_line_stream *stream);

enum { RK_LINE_PADDING = 8 };

void rk_line_stream_close(rk_line_stream *stream);
