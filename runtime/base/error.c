#include "runtime/base/error.h"

#include <stdio.h>

#include "runtime/base/text.h"

rk_status rk_error_vset(rk_error *error, rk_status status, const char *format, va_list arguments) {
    error->status = status;
    error->where = (rk_location){0};
    vsnprintf(error->message, sizeof error->message, format, arguments);
    return status;
}

rk_status rk_error_set(rk_error *error, rk_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    rk_error_vset(error, status, format, arguments);
    va_end(arguments);
    return status;
}

rk_status rk_error_prefix(rk_error *error, const char *format, ...) {
    char joined[RK_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(joined, sizeof joined, format, arguments);
    va_end(arguments);
    rk_text_append(joined, sizeof joined, ": %s", error->message);
    rk_text_copy(error->message, sizeof error->message, joined);
    return error->status;
}

rk_status rk_error_no_memory(rk_error *error) {
    return rk_error_set(error, RK_SYSTEM, "the host is out of memory");
}
