// Whole files, in and out. Every error names the file.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "runtime/base/error.h"

// Reads a regular file of up to `most` bytes. The caller frees `*bytes`, which is NULL after a
// failure.
rk_status rk_file_read(const char *path, int64_t most, char **bytes, size_t *size, rk_error *error);

// A file written beside its destination and renamed onto it, so that a failure loses nothing.
// The old file's permissions stay, and so do links to it. A device or a pipe is written directly.
typedef struct {
    FILE *stream;
    const char *path;
    char target[PATH_MAX];    // where the path's links lead
    char temporary[PATH_MAX]; // empty when writing directly
} rk_replacement;

rk_status rk_replacement_open(rk_replacement *file, const char *path, rk_error *error);

// Closes the stream, and reports any write to it that failed.
rk_status rk_replacement_commit(rk_replacement *file, rk_error *error);

// Closes the stream, and leaves the destination as it was.
void rk_replacement_discard(rk_replacement *file);

// By name, or if both exist by whatever names.
bool rk_is_same_file(const char *path, const char *other_path);

// Finds out, before long work, whether its result could be written. Leaves no trace.
rk_status rk_file_check_writable(const char *path, rk_error *error);
