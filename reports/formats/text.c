#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "reports/escape.h"
#include "reports/formats/coverage_text.h"
#include "reports/formats/formats.h"
#include "reports/formats/items.h"
#include "reports/installed.h"
#include "reports/packages.h"
#include "reports/store/sql.h"
#include "reports/warnings.h"

enum { MOST_ITEMS = 10, LABEL_WIDTH = 13 };

static void write_padded(FILE *out, const char *text, int width) {
    int length = rk_write_plainly(out, text, strlen(text));
    fprintf(out, "%*s", length < width ? width - length : 0, "");
}

void rk_print_run_line(FILE *stream, const rk_run *run) {
    char tally[RK_SENTENCE_SIZE];
    char started[sizeof "2000-01-01T00:00"];
    rk_describe_tally(run, tally);
    snprintf(started, sizeof started, "%s", run->started_at);
    fprintf(stream, "run %-4" PRId64 " ", run->id);
    write_padded(stream, started, 0);
    fputs("Z  ", stream);
    write_padded(stream, run->commit, 12);
    fprintf(stream, "  %s%s%s\n", tally, rk_is_installed_run(run) ? " (--installed)" : "",
            rk_run_is_complete(run) ? "" : " (incomplete)");
}

static void print_verdict(const rk_terminal *terminal, const rk_report *report) {
    const char *color = rk_is_warning(report)                ? terminal->yellow
                        : report->standing == RK_ALL_IS_WELL ? terminal->green
                                                             : terminal->red;
    fprintf(terminal->stream, "%s%s%s%s\n%s\n", terminal->bold, color, report->headline,
            terminal->plain, report->tally);
    char changes[RK_SENTENCE_SIZE];
    rk_describe_changes(report, changes);
    if (report->comparison.baseline && changes[0])
        rk_print_paragraph(terminal, "", 0, changes);
    for (int i = 0; i < report->note_count; i++)
        rk_print_paragraph(terminal, "", 0, report->notes[i]);
}

// It is not wrapped, so that it can be pasted.
static void print_replay(const rk_terminal *terminal, const rk_report *report,
                         const rk_entry *entry) {
    char *replay = rk_case_replay_entry(report, entry);
    fprintf(terminal->stream, "    %s", terminal->dim);
    rk_write_text(terminal->stream, RK_FOR_TERMINAL, replay ? replay : "");
    fprintf(terminal->stream, "%s\n", terminal->plain);
    free(replay);
}

void rk_print_section(const rk_terminal *terminal, const rk_report *report, rk_change change) {
    FILE *out = terminal->stream;
    int left = report->comparison.counts[change];
    fprintf(out, "%s%s%s (%d)%s\n", terminal->bold,
            report->comparison.regressions[change] ? terminal->red : "", rk_change_title(change),
            left, terminal->plain);
    rk_report_item item;
    for (int shown = 0, cursor = 0;
         shown < MOST_ITEMS && rk_next_item(report, change, &cursor, &item); shown++) {
        rk_print_paragraph(terminal, "", 2, item.title);
        if (item.detail[0])
            rk_print_paragraph(terminal, "", 4, item.detail);
        if (rk_is_worth_replaying(item.entry))
            print_replay(terminal, report, item.entry);
        left -= item.cells;
    }
    if (left > 0)
        fprintf(out, "  and %d more, which --format html or json has\n", left);
}

static void print_warnings_of(const rk_terminal *terminal, const rk_stored_cell *cell) {
    json_t *warnings = rk_cell_warnings(cell);
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        char name[RK_SENTENCE_SIZE];
        rk_name_warning(json_array_get(warnings, i), name, sizeof name);
        fprintf(terminal->stream, "    %s", terminal->yellow);
        rk_write_text(terminal->stream, RK_FOR_TERMINAL, name);
        fprintf(terminal->stream, "%s\n", terminal->plain);
        rk_print_paragraph(terminal, "", 6, rk_warning_message(json_array_get(warnings, i)));
    }
    json_decref(warnings);
}

bool rk_print_warnings(const rk_terminal *terminal, const rk_report *report, const char *before) {
    if (!report->warned)
        return false;
    fprintf(terminal->stream, "%s%sWarnings (%d)%s\n", before, terminal->bold, report->warned,
            terminal->plain);
    rk_report_item item;
    int shown = 0;
    for (int cursor = 0; shown < MOST_ITEMS && rk_next_warned_item(report, &cursor, &item);
         shown++) {
        rk_print_paragraph(terminal, "", 2, item.title);
        print_warnings_of(terminal, item.entry->now);
        print_replay(terminal, report, item.entry);
    }
    if (shown < report->warned)
        fprintf(terminal->stream, "  and %d more, which a report as html or json has\n",
                report->warned - shown);
    return true;
}

static void print_coverage_of(const rk_terminal *terminal, const json_t *group) {
    enum { INDENT = sizeof "    Not checked " };
    const char *checked = json_string_value(json_object_get(group, "checked"));
    const json_t *reasons = json_object_get(group, "reasons");
    rk_print_paragraph(terminal, "", 2, json_string_value(json_object_get(group, "title")));
    if (rk_no_check_applied(checked))
        fprintf(terminal->stream, "    %sNo check applied%s\n", terminal->yellow, terminal->plain);
    else if (checked)
        rk_print_paragraph(terminal, "    Checked", INDENT, checked);
    for (size_t i = 0; i < json_array_size(reasons); i++)
        rk_print_paragraph(terminal, i ? "" : "    Not checked", INDENT,
                           json_string_value(json_array_get(reasons, i)));
}

static void print_groups(const rk_terminal *terminal, const json_t *groups) {
    fprintf(terminal->stream, "%sWhat was checked%s\n", terminal->bold, terminal->plain);
    int64_t left = 0;
    for (size_t i = 0; i < json_array_size(groups); i++)
        if (i < MOST_ITEMS)
            print_coverage_of(terminal, json_array_get(groups, i));
        else
            left += json_integer_value(json_object_get(json_array_get(groups, i), "cells"));
    if (left > 0)
        fprintf(terminal->stream, "  and %" PRId64 " more, which a report as html or json has\n",
                left);
}

bool rk_print_coverage(const rk_terminal *terminal, const rk_report *report, const char *before) {
    json_t *groups = rk_fold_coverage(report);
    bool any = json_array_size(groups) > 0;
    if (any) {
        fputs(before, terminal->stream);
        print_groups(terminal, groups);
    }
    json_decref(groups);
    return any;
}

static int width_of_column(const char *heading) {
    enum { NARROWEST = 7 };
    return strlen(heading) > NARROWEST ? (int)strlen(heading) : NARROWEST;
}

static void print_cases(const rk_terminal *terminal, const rk_report *report) {
    static const char *const columns[] = {"shown", "hidden", "clean",   "failed",
                                          "error", "flaky",  "skipped", "unchecked"};
    enum { COLUMNS = sizeof columns / sizeof columns[0], NAME_WIDTH = 42, WIDEST_NAME = 64 };
    const rk_run *run = &report->run;
    int shown = report->unchecked ? COLUMNS : COLUMNS - 1;
    // The last column takes its room from the names, if they can spare it.
    int name_width = report->unchecked ? NAME_WIDTH - (int)sizeof "unchecked" : NAME_WIDTH;
    for (int i = 0; i < run->cell_count; i++) {
        int length = (int)strlen(run->cells[i].case_name);
        int wanted = length > NAME_WIDTH && length <= WIDEST_NAME ? length : NAME_WIDTH;
        if (length > name_width && wanted > name_width)
            name_width = wanted;
    }
    FILE *out = terminal->stream;
    fprintf(out, "\n%s%-*s", terminal->dim, name_width, "case");
    for (int column = 0; column < shown; column++)
        fprintf(out, " %*s", width_of_column(columns[column]), columns[column]);
    fprintf(out, "%s\n", terminal->plain);
    for (int first = 0, end = 0; first < run->cell_count; first = end) {
        int counts[COLUMNS] = {0};
        for (; end < run->cell_count &&
               strcmp(run->cells[end].case_name, run->cells[first].case_name) == 0;
             end++)
            for (int column = 0; column < COLUMNS; column++)
                counts[column] += strcmp(rk_state_word(&run->cells[end]), columns[column]) == 0;
        write_padded(out, run->cells[first].case_name, name_width);
        for (int column = 0; column < shown; column++)
            if (counts[column])
                fprintf(out, " %*d", width_of_column(columns[column]), counts[column]);
            else
                fprintf(out, " %s%*s%s", terminal->dim, width_of_column(columns[column]), "-",
                        terminal->plain);
        fputc('\n', out);
    }
}

static void print_fact(const rk_terminal *terminal, const rk_report *report, const json_t *fact) {
    char *value = rk_fact_side(fact, "value");
    char *before = rk_fact_side(fact, "baseline");
    FILE *out = terminal->stream;
    fputs("  ", out);
    write_padded(out, json_string_value(json_object_get(fact, "name")), LABEL_WIDTH - 3);
    fputc(' ', out);
    if (report->comparison.baseline) {
        rk_write_text(out, RK_FOR_TERMINAL, before ? before : "");
        fputs(" -> ", out);
    }
    rk_write_text(out, RK_FOR_TERMINAL, value ? value : "");
    fputc('\n', out);
    free(value);
    free(before);
}

static void print_environment(const rk_terminal *terminal, const rk_report *report) {
    bool compares = report->comparison.baseline;
    fprintf(terminal->stream, "\n%s%s%s\n", terminal->bold,
            compares ? "Differences in the environment" : "Environment", terminal->plain);
    int printed = 0;
    for (size_t i = 0; i < json_array_size(report->environment); i++) {
        const json_t *fact = json_array_get(report->environment, i);
        if (rk_is_installed_run(&report->run) &&
            rk_is_packages_fact(json_string_value(json_object_get(fact, "name"))))
            continue; // its answers have them
        if (!compares || rk_fact_differs(report, fact)) {
            print_fact(terminal, report, fact);
            printed++;
        }
    }
    if (printed == 0)
        fputs("  none\n", terminal->stream);
}

bool rk_render_text(FILE *stream, const rk_report *report) {
    rk_terminal terminal = rk_terminal_for(stream);
    print_verdict(&terminal, report);
    rk_print_answers(&terminal, &report->run);
    for (rk_change change = 0; change < RK_UNCHANGED; change++)
        if (report->comparison.counts[change]) {
            fputc('\n', stream);
            rk_print_section(&terminal, report, change);
        }
    rk_print_warnings(&terminal, report, "\n");
    rk_print_coverage(&terminal, report, "\n");
    if (report->timing[0]) {
        fputc('\n', stream);
        rk_print_paragraph(&terminal, "", 0, report->timing);
    }
    if (!report->comparison.baseline && report->run.cell_count > 0 &&
        !rk_is_installed_run(&report->run))
        print_cases(&terminal, report);
    print_environment(&terminal, report);
    return rk_sql_is_sound(report->store);
}
