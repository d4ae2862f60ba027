#include "runtime/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

rk_label rk_label_of(const char *format, ...) {
    rk_label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

rk_label rk_bytes_label(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    if (bytes < 1024)
        return rk_label_of("%" PRId64 " B", bytes);
    double amount = (double)bytes / 1024;
    int unit = 0;
    for (; amount >= 1024 && unit < 3; unit++)
        amount /= 1024;
    return rk_label_of("%.1f %s", amount, units[unit]);
}

rk_label rk_count_label(int64_t count, const char *noun) {
    const char *plural = noun[strlen(noun) - 1] == 'h' ? "es" : "s";
    return rk_label_of("%" PRId64 " %s%s", count, noun, count == 1 ? "" : plural);
}

void rk_text_copy(char *buffer, size_t size, const char *text) {
    size_t length = strnlen(text, size - 1);
    memcpy(buffer, text, length);
    buffer[length] = '\0';
}

void rk_text_append(char *buffer, size_t size, const char *format, ...) {
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, size - used, format, arguments);
    va_end(arguments);
}
