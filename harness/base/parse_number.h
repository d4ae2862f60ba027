// Numbers as people type them. Each takes the whole text or nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Decimal digits, from `least` to `most`.
bool rk_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value);

// A finite decimal number, with or without an exponent.
bool rk_parse_real(const char *text, double *value);

// true, yes, y, on or 1, or their opposites, in any letter case.
bool rk_parse_boolean(const char *text, bool *value);

// Bytes, with an optional K, M, G or T for a power of 1024: "64K", "2GiB".
bool rk_parse_bytes(const char *text, int64_t *value);
