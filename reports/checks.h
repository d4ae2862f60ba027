// Reading a result's `checked` and `not_checked`. Nothing here knows which checks there are, and
// NULL is read as an empty text.
#pragma once

#include <stdbool.h>

// A piece of a longer text.
typedef struct {
    const char *start;
    int length;
} rk_substring;

bool rk_same_substring(rk_substring a, rk_substring b);

// Moves `*list` past its next name. False at its end.
bool rk_next_check(const char **list, rk_substring *check);
bool rk_lists_check(const char *list, rk_substring check);

// A part of `not_checked`. The check is empty if the text does not start with one.
typedef struct {
    rk_substring check, reason;
} rk_gap;

// Moves `*text` past its next part. False at its end.
bool rk_next_gap(const char **text, rk_gap *gap);
bool rk_has_gap_in(const char *text, rk_substring check);
bool rk_has_gap(const char *text, rk_gap gap);
