// Reading fields from a line. sscanf is too slow for a gigabyte, and overflows on a long number.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "runtime/base/text.h"

// Matches the start of `*text` and moves past it, or returns false and leaves `*text` alone. A
// space in the pattern matches any number of spaces, even none, since a wrapped line can lose one.
//
//   %d  a decimal int64_t    %r  a rank or another small count, as an int
//   %x  a hexadecimal uint64_t, with or without 0x
//   %w  an rk_label of letters, digits and "_.-"
//   %_  digits that are not kept
bool rk_scan(const char **text, const char *pattern, ...);

// The same, after the first `key` in the text.
bool rk_scan_after(const char *text, const char *key, const char *pattern, ...);

static inline bool rk_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// Whether the text has any of the parts, which end with a NULL.
bool rk_mentions_any(const char *text, const char *const *parts);

// The start of the word that ends at `end`, no earlier than `first`.
const char *rk_word_before(const char *first, const char *end);

// The first "HH:MM:SS" before `end`, as seconds since midnight; or -1.
int rk_time_of_day(const char *text, const char *end);

uint64_t rk_hash_text(uint64_t hash, const char *text, const char *end);

// "file:line". Of a path that is too long, the end is kept.
rk_label rk_location_label(const char *path, int64_t line);
