// A page is frame.html, with its parts put in at the markers.
#include "reports/html/common/page.h"

#include <string.h>

RK_EMBED(common_frame, "reports/html/common/frame.html");
RK_EMBED(common_style, "reports/html/common/common.css");

// Returns what follows the marker.
static const char *write_up_to(FILE *stream, const char *text, const char *marker) {
    const char *found = strstr(text, marker);
    fwrite(text, 1, found - text, stream);
    return found + strlen(marker);
}

// Without a "<", nothing in the data can end its element or begin a comment.
static int write_data(const char *bytes, size_t size, void *stream) {
    for (const char *end = bytes + size; bytes < end; bytes++)
        if (*bytes == '<')
            fputs("\\u003c", stream);
        else
            putc_unlocked(*bytes, stream);
    return 0;
}

void rk_write_page(FILE *stream, rk_page page, const json_t *data) {
    const char *rest = write_up_to(stream, common_frame, "/*STYLE*/");
    fputs(common_style, stream);
    fputs(page.style, stream);
    rest = write_up_to(stream, rest, "/*BODY*/");
    fputs(page.body, stream);
    rest = write_up_to(stream, rest, "/*DATA*/");
    json_dump_callback(data, write_data, stream, JSON_COMPACT | JSON_REAL_PRECISION(3));
    rest = write_up_to(stream, rest, "/*SCRIPT*/");
    fputs(page.script, stream);
    fputs(rest, stream);
}

bool rk_is_page(const char *path) {
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return false;
    const char *next = common_frame;
    const char *end = strstr(common_frame, "/*STYLE*/");
    while (next < end && getc(stream) == *next)
        next++;
    fclose(stream);
    return next == end;
}
