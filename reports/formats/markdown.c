// For a pull request or a job summary. Whatever came from the database goes in code spans.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "reports/escape.h"
#include "reports/formats/coverage_text.h"
#include "reports/formats/formats.h"
#include "reports/formats/items.h"
#include "reports/shorten.h"
#include "reports/store/sql.h"
#include "reports/warnings.h"

// With these the whole stays under the 65,536 characters that GitHub allows a comment.
enum { MOST_ITEMS = 10, SECTION_BYTES = 2800, LONGEST_REPLAY = 400, LONGEST_FACT = 200 };
enum { COVERAGE_BYTES = 5000, LONGEST_REASON = 600 };

static void write_code(FILE *out, const char *before, const char *text, const char *after) {
    fputs(before, out);
    rk_write_text(out, RK_FOR_MARKDOWN, text);
    fputs(after, out);
}

// Returns its length, or 0 if it is too long to be written.
static size_t write_replay(FILE *out, const rk_report *report, const rk_entry *entry) {
    char *replay = rk_case_replay_entry(report, entry);
    size_t length = replay && strlen(replay) <= LONGEST_REPLAY ? strlen(replay) : 0;
    if (length)
        write_code(out, "  - Replay: ", replay, "\n");
    free(replay);
    return length;
}

static void write_section(FILE *out, const rk_report *report, rk_change change) {
    int left = report->comparison.counts[change];
    fprintf(out, "\n### %s (%d)\n\n", rk_change_title(change), left);
    rk_report_item item;
    size_t bytes = 0;
    for (int shown = 0, cursor = 0; shown < MOST_ITEMS && bytes < SECTION_BYTES &&
                                    rk_next_item(report, change, &cursor, &item);
         shown++) {
        write_code(out, "- **", item.title, "**\n");
        if (item.detail[0])
            write_code(out, "  - ", item.detail, "\n");
        bytes += strlen(item.title) + strlen(item.detail);
        if (rk_is_worth_replaying(item.entry))
            bytes += write_replay(out, report, item.entry);
        left -= item.cells;
    }
    if (left > 0)
        fprintf(out, "- and %d more\n", left);
}

static void write_warnings_of(FILE *out, const rk_stored_cell *cell, size_t *bytes) {
    json_t *warnings = rk_cell_warnings(cell);
    size_t shown = 0;
    for (; shown < json_array_size(warnings) && *bytes < SECTION_BYTES; shown++) {
        char name[RK_SENTENCE_SIZE];
        char message[RK_DETAIL_SIZE] = "";
        rk_name_warning(json_array_get(warnings, shown), name, sizeof name);
        rk_append_message(message, sizeof message,
                          rk_warning_message(json_array_get(warnings, shown)));
        write_code(out, "  - ", name, ": ");
        write_code(out, "", message, "\n");
        *bytes += strlen(name) + strlen(message);
    }
    if (shown < json_array_size(warnings))
        fprintf(out, "  - and %zu more\n", json_array_size(warnings) - shown);
    json_decref(warnings);
}

static void write_warnings(FILE *out, const rk_report *report) {
    fprintf(out, "\n### Warnings (%d)\n\n", report->warned);
    rk_report_item item;
    size_t bytes = 0;
    int shown = 0;
    for (int cursor = 0;
         shown < MOST_ITEMS && bytes < SECTION_BYTES && rk_next_warned_item(report, &cursor, &item);
         shown++) {
        write_code(out, "- **", item.title, "**\n");
        write_warnings_of(out, item.entry->now, &bytes);
        bytes += strlen(item.title) + write_replay(out, report, item.entry);
    }
    if (shown < report->warned)
        fprintf(out, "- and %d more\n", report->warned - shown);
}

// Returns about how many bytes it wrote.
static size_t write_clipped(FILE *out, const char *before, const json_t *string,
                            const char *after) {
    char clipped[LONGEST_REASON + sizeof "..."];
    snprintf(clipped, sizeof clipped, "%.*s%s", LONGEST_REASON, json_string_value(string),
             json_string_length(string) > LONGEST_REASON ? "..." : "");
    write_code(out, before, clipped, after);
    return strlen(before) + strlen(clipped) + strlen(after);
}

static void write_coverage_of(FILE *out, const json_t *group, size_t *bytes) {
    const json_t *checked = json_object_get(group, "checked");
    const json_t *reasons = json_object_get(group, "reasons");
    *bytes += write_clipped(out, "- **", json_object_get(group, "title"), "**\n");
    if (rk_no_check_applied(json_string_value(checked)))
        fputs("  - **No check applied**\n", out);
    else if (checked)
        *bytes += write_clipped(out, "  - Checked: ", checked, "\n");
    size_t shown = 0;
    for (; shown < json_array_size(reasons) && *bytes < COVERAGE_BYTES; shown++)
        *bytes += write_clipped(out, "  - Not checked: ", json_array_get(reasons, shown), "\n");
    if (shown < json_array_size(reasons))
        fprintf(out, "  - Not checked: %zu more\n", json_array_size(reasons) - shown);
}

static void write_coverage(FILE *out, const rk_report *report) {
    json_t *groups = rk_fold_coverage(report);
    fputs(json_array_size(groups) ? "\n### What was checked\n\n" : "", out);
    int64_t left = 0;
    for (size_t i = 0, bytes = 0; i < json_array_size(groups); i++)
        if (i < MOST_ITEMS && bytes < COVERAGE_BYTES)
            write_coverage_of(out, json_array_get(groups, i), &bytes);
        else
            left += json_integer_value(json_object_get(json_array_get(groups, i), "cells"));
    if (left > 0)
        fprintf(out, "- and %" PRId64 " more\n", left);
    json_decref(groups);
}

static void write_fact(FILE *out, const char *before, const json_t *fact, const char *key) {
    char *value = rk_fact_side(fact, key);
    char clipped[LONGEST_FACT];
    snprintf(clipped, sizeof clipped, "%s", value ? value : "");
    free(value);
    write_code(out, before, clipped, "");
}

static void write_environment(FILE *out, const rk_report *report) {
    bool any = false;
    for (size_t i = 0; i < json_array_size(report->environment); i++) {
        const json_t *fact = json_array_get(report->environment, i);
        if (!rk_fact_differs(report, fact))
            continue;
        fputs(any ? "" : "\n### Differences in the environment\n\n", out);
        any = true;
        write_code(out, "- ", json_string_value(json_object_get(fact, "name")), "");
        write_fact(out, ": from ", fact, "baseline");
        write_fact(out, " to ", fact, "value");
        fputc('\n', out);
    }
    if (!any && report->comparison.baseline)
        fputs("\nThe two environments are the same.\n", out);
}

bool rk_render_markdown(FILE *stream, const rk_report *report) {
    const char *mark = rk_is_warning(report)                ? "\u26a0\ufe0f"
                       : report->standing == RK_ALL_IS_WELL ? "\u2705"
                                                            : "\u274c";
    fprintf(stream, "## %s %s\n\n%s, at commit ", mark, report->headline, report->tally);
    write_code(stream, "", report->run.commit, ".\n");
    char changes[RK_SENTENCE_SIZE];
    rk_describe_changes(report, changes);
    if (report->comparison.baseline && changes[0])
        fprintf(stream, "\n**%s.**\n", changes);
    for (int i = 0; i < report->note_count; i++)
        fprintf(stream, "\n> **%s**\n", report->notes[i]);
    rk_write_answers_as_markdown(stream, &report->run);
    for (rk_change change = 0; change < RK_UNCHANGED; change++)
        if (report->comparison.counts[change])
            write_section(stream, report, change);
    if (report->warned)
        write_warnings(stream, report);
    write_coverage(stream, report);
    if (report->timing[0])
        fprintf(stream, "\n%s\n", report->timing);
    write_environment(stream, report);
    return rk_sql_is_sound(report->store);
}
