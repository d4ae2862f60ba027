// The answers of a run with --installed, as text and as Markdown.
#include <stdlib.h>
#include <string.h>

#include "reports/escape.h"
#include "reports/formats/formats.h"
#include "reports/installed.h"
#include "reports/packages.h"
#include "reports/result.h"

enum { LABEL_WIDTH = sizeof "    Source ", MARKDOWN_BYTES = 40000 };

// "" if it is null.
static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void print_part(const rk_terminal *terminal, const char *label, const char *text) {
    if (text && text[0])
        rk_print_paragraph(terminal, label, LABEL_WIDTH, text);
}

static void print_bug(const rk_terminal *terminal, const json_t *bug, bool is_present) {
    char *packages = rk_packages_text(json_object_get(bug, "packages"));
    bool is_virtual = strcmp(text_of(bug, "device"), RK_VIRTUAL_DEVICE) == 0;
    fprintf(terminal->stream, "  ");
    rk_write_text(terminal->stream, RK_FOR_TERMINAL, text_of(bug, "case"));
    fputs(is_virtual ? ", with virtual GPUs\n" : "\n", terminal->stream);
    print_part(terminal, "    Bug", is_present ? text_of(bug, "summary") : NULL);
    print_part(terminal, "    Source", is_present ? text_of(bug, "source") : NULL);
    print_part(terminal, "    On", packages);
    print_part(terminal, is_present ? "    Seen" : "    Why", text_of(bug, "detail"));
    free(packages);
}

void rk_print_answers(const rk_terminal *terminal, const rk_run *run) {
    json_t *groups = rk_answers_json(run);
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        const json_t *bugs = json_object_get(group, "bugs");
        bool is_present = i == 0 && rk_count_answers(run, RK_BUG_PRESENT) > 0;
        fprintf(terminal->stream, "\n%s%s%s (%zu)%s\n", terminal->bold,
                is_present ? terminal->red : "", text_of(group, "title"), json_array_size(bugs),
                terminal->plain);
        for (size_t j = 0; j < json_array_size(bugs); j++)
            print_bug(terminal, json_array_get(bugs, j), is_present);
    }
    json_decref(groups);
}

// Returns about how many bytes it wrote.
static size_t write_part(FILE *out, const char *before, const char *text, const char *after) {
    if (!text || !text[0])
        return 0;
    fputs(before, out);
    rk_write_text(out, RK_FOR_MARKDOWN, text);
    fputs(after, out);
    return strlen(before) + strlen(text);
}

void rk_write_answers_as_markdown(FILE *out, const rk_run *run) {
    json_t *groups = rk_answers_json(run);
    size_t bytes = 0;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *bugs = json_object_get(json_array_get(groups, i), "bugs");
        fprintf(out, "\n### %s (%zu)\n\n", text_of(json_array_get(groups, i), "title"),
                json_array_size(bugs));
        size_t shown = 0;
        for (; shown < json_array_size(bugs) && bytes < MARKDOWN_BYTES; shown++) {
            const json_t *bug = json_array_get(bugs, shown);
            char *packages = rk_packages_text(json_object_get(bug, "packages"));
            bytes += write_part(out, "- **", text_of(bug, "case"), "**\n");
            bytes += write_part(out, "  - Bug: ", text_of(bug, "summary"), "\n");
            bytes += write_part(out, "  - On: ", packages, "\n");
            bytes += write_part(out, "  - ", text_of(bug, "detail"), "\n");
            free(packages);
        }
        if (shown < json_array_size(bugs))
            fprintf(out, "- and %zu more\n", json_array_size(bugs) - shown);
    }
    json_decref(groups);
}
