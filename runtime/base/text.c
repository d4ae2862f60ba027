#include "runtime/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Each of these writes as much as fits before `end`, and returns where it stopped.
static char *put_text(char *at, const char *end, const char *text) {
    while (*text && at < end)
        *at++ = *text++;
    return at;
}

static char *put_integer(char *at, const char *end, long value) {
    char digits[24];
    char *first = &digits[sizeof digits - 1];
    *first = '\0';
    for (long rest = value; rest != 0 || !*first; rest /= 10)
        *--first = (char)('0' + labs(rest % 10));
    if (value < 0)
        *--first = '-';
    return put_text(at, end, first);
}

// vsnprintf. Names and source locations are formatted in every step, so it does their conversions
// itself, several times faster, and leaves the format to the C library from the first other one on.
RK_PRINTF(3, 0)
static void format_into(char *at, size_t size, const char *format, va_list arguments) {
    const char *end = at + size - 1;
    for (; *format && at < end; format++) {
        if (*format != '%') {
            *at++ = *format;
        } else if (format[1] == 's') {
            const char *text = va_arg(arguments, const char *);
            at = put_text(at, end, text ? text : "(null)");
            format++;
        } else if (format[1] == 'd') {
            at = put_integer(at, end, va_arg(arguments, int));
            format++;
        } else if (format[1] == 'l' && format[2] == 'd') {
            at = put_integer(at, end, va_arg(arguments, long));
            format += 2;
        } else {
            vsnprintf(at, end + 1 - at, format, arguments);
            return;
        }
    }
    *at = '\0';
}

rk_label rk_label_of(const char *format, ...) {
    rk_label label;
    va_list arguments;
    va_start(arguments, format);
    format_into(label.text, sizeof label.text, format, arguments);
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
    format_into(buffer + used, size - used, format, arguments);
    va_end(arguments);
}
