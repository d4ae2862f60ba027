// The page is page.html, with its style, its data and its script put in at three markers.
#include <string.h>

#include "reports/formats/formats.h"
#include "reports/html/data.h"

// The assembler reads the file in. The Makefile joins the scripts, and says where they all are.
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" file "\"\n.byte 0\n.popsection");        \
    extern const char name[] __attribute__((visibility("hidden")))

EMBED(page_markup, "page.html");
EMBED(page_style, "page.css");
EMBED(page_script, "page.js");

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

bool rk_render_html(FILE *stream, const rk_report *report) {
    json_t *data = rk_page_data(report);
    if (!data)
        return false;
    const char *rest = write_up_to(stream, page_markup, "/*STYLE*/");
    fputs(page_style, stream);
    rest = write_up_to(stream, rest, "/*DATA*/");
    json_dump_callback(data, write_data, stream, JSON_COMPACT | JSON_REAL_PRECISION(3));
    rest = write_up_to(stream, rest, "/*SCRIPT*/");
    fputs(page_script, stream);
    fputs(rest, stream);
    json_decref(data);
    return true;
}
