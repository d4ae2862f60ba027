// A file of source code, in lines, and excerpts of it.
#pragma once

#include "runtime/base/array.h"
#include "runtime/base/error.h"

typedef struct {
    char *name;                   // as it is shown
    char *text;                   // with spaces for its tabs
    RK_ARRAY(const char *) lines; // where each starts in `text`
} rk_source_file;

// Close the file whether or not this succeeds.
rk_status rk_source_file_open(rk_source_file *file, const char *path, const char *name,
                              rk_error *error);
void rk_source_file_close(rk_source_file *file);

// Without its line ending, or any other white space at its end.
typedef struct {
    const char *start;
    int length;
    int indent; // how much of it is leading white space
} rk_line;

// Lines count from 1. One that the file lacks is empty.
rk_line rk_line_of(const rk_source_file *file, int number);

typedef struct {
    const rk_source_file *file; // borrowed
    int first, last;
} rk_excerpt;

enum { RK_MOST_EXCERPTS = 6 };

// Zeroed, it is empty.
typedef struct {
    rk_excerpt items[RK_MOST_EXCERPTS];
    int count;
    int left_out; // for want of room
} rk_excerpts;

// One that overlaps or touches an earlier one is joined with it.
void rk_add_excerpt(rk_excerpts *excerpts, rk_excerpt excerpt);
