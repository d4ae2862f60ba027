#include "runtime/tests/stand-in/report.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static rk_stand_in_counts counts;

void rk_violation(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in: %s\n", text);
    abort();
}

void rk_log_line(const char *format, ...) {
    const char *path = getenv("RANKLE_STAND_IN_LOG");
    if (!path || !*path)
        return;
    char text[64], line[96];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    int length = snprintf(line, sizeof line, "%d %s\n", (int)getpid(), text);
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0 || write(file, line, (size_t)length) != length)
        rk_violation("cannot append to %s", path);
    close(file);
}

rk_stand_in_counts *rk_tally(void) {
    return &counts;
}

rk_stand_in_counts rk_stand_in_count(void) {
    return counts;
}

void *rk_zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        rk_violation("the host is out of memory");
    return memory;
}
