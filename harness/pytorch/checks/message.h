// Reading the fields of a probe's message. A field that is missing reads as empty or 0.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/text.h"

const char *rk_text_in(const json_t *message, const char *key);
rk_label rk_label_in(const json_t *message, const char *key);
int64_t rk_integer_in(const json_t *message, const char *key);
double rk_number_in(const json_t *message, const char *key);
bool rk_flag_in(const json_t *message, const char *key);

// How many doubles a string from the probe's `as_hex` holds, and the one at `index`.
int rk_hex_count(const json_t *hex);
double rk_hex_at(const json_t *hex, int index);
