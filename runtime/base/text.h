// Text in fixed buffers. What does not fit is cut off, and the result always ends in a NUL.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/base/error.h"

// A short string that travels by value, so that `printf("%s", rk_bytes_label(n).text)` needs no
// buffer. The text lasts until the end of the statement.
typedef struct {
    char text[128];
} rk_label;

rk_label rk_label_of(const char *format, ...) RK_PRINTF(1, 2);

// "512 B", "1.5 KiB".
rk_label rk_bytes_label(int64_t bytes);

// "1 row", "2 rows", "2 microbatches".
rk_label rk_count_label(int64_t count, const char *noun);

void rk_text_copy(char *buffer, size_t size, const char *text);
void rk_text_append(char *buffer, size_t size, const char *format, ...) RK_PRINTF(3, 4);
