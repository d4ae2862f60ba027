#include "reports/formats/items.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "reports/formats/coverage_text.h"
#include "reports/replay.h"
#include "reports/shorten.h"
#include "reports/store/sql.h"
#include "reports/warnings.h"

// In what is left of an item's detail, and in `most` bytes at most.
static void write_message(FILE *out, const char *message, long most) {
    char text[RK_DETAIL_SIZE] = "";
    long room = RK_DETAIL_SIZE - 2 - ftell(out);
    if (room > 0)
        rk_append_message(text, 1 + (room < most ? room : most), message);
    fputs(text, out);
}

static void write_finding(FILE *out, const char *before, const rk_stored_cell *cell) {
    enum { LONGEST = 300 };
    fprintf(out, "%s%s: ", before, cell->finding_kind ? cell->finding_kind : "no finding");
    write_message(out, cell->message ? cell->message : rk_state_word(cell), LONGEST);
}

static void write_outcome(FILE *out, const rk_stored_cell *cell) {
    if (cell->state == RK_CELL_FLAKY)
        fprintf(out, "%d of %d samples passed; ", cell->passed, cell->samples);
    const char *lead = cell->reason ? cell->reason : cell->finding_kind;
    fputs(lead ? lead : rk_state_word(cell), out);
    if (cell->message) {
        fputs(": ", out);
        write_message(out, cell->message, RK_DETAIL_SIZE);
    }
}

static void write_detail(FILE *out, const rk_report *report, const rk_entry *entry,
                         rk_change change) {
    const rk_timing *timing = &report->comparison.series[entry->series].timing;
    if (change == RK_GOT_SLOWER || change == RK_GOT_FASTER) {
        fputs(timing->is_of_the_variant ? "the variant alone takes " : "", out);
        fprintf(out,
                "%.3g times as long: %.4g ms, and before %.4g ms (medians of %d and %d samples)",
                timing->after / timing->before, 1e3 * timing->after, 1e3 * timing->before,
                timing->samples_after, timing->samples_before);
    } else if (rk_is_change_of_checks(change)) {
        rk_write_changed_checks(out, entry);
    } else if (change == RK_NEWLY_FIXED) {
        fputs("before: ", out);
        write_outcome(out, entry->before);
    } else if (change == RK_CHANGED_FINDING) {
        write_finding(out, "now ", entry->now);
        write_finding(out, "; before, ", entry->before);
    } else if (change == RK_NEW_WARNINGS) {
        rk_write_warning_kinds(out, entry->now, entry->before);
    } else if (change == RK_GONE_WARNINGS) {
        rk_write_warning_kinds(out, entry->before, entry->now);
    } else if (entry->now && change != RK_ADDED) {
        write_outcome(out, entry->now);
    }
}

// The last byte is kept for the NUL, which fmemopen leaves out when the text fills the buffer.
static FILE *open_text(char *text, size_t size) {
    text[0] = text[size - 1] = '\0';
    return fmemopen(text, size - 1, "w");
}

static const char *replay_line_of(const rk_report *report, const rk_stored_cell *cell) {
    const rk_case_note *note = rk_run_case(&report->run, cell->case_name);
    note = note ? note : rk_run_case(&report->baseline, cell->case_name);
    return note ? note->replay : NULL;
}

void rk_describe_entry(const rk_report *report, const rk_entry *entry, rk_change change,
                       rk_report_item *item) {
    const rk_stored_cell *cell = rk_cell_of(entry);
    item->entry = entry;
    item->cells = 1;
    int length =
        snprintf(item->title, sizeof item->title, "%.80s %.10s %.80s %.10s/%.15s", cell->case_name,
                 cell->variant, cell->topology, cell->backend, cell->device);
    if (change != RK_GOT_SLOWER && change != RK_GOT_FASTER)
        snprintf(item->title + length, sizeof item->title - length, " seed %" PRId64, cell->seed);

    FILE *out = open_text(item->detail, sizeof item->detail);
    if (out) {
        write_detail(out, report, entry, change);
        fclose(out);
    }
}

char *rk_case_replay_entry(const rk_report *report, const rk_entry *entry) {
    const rk_stored_cell *cell = rk_cell_of(entry);
    char *line = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&line, &size);
    if (out) {
        rk_invocation invocation = {.program = "rankle",
                                    .timeout = report->run.timeout,
                                    .backend = cell->backend,
                                    .device = rk_ran_on_stand_ins(cell) ? "cuda" : cell->device,
                                    .shares_gpus = cell->shared_gpus};
        rk_write_replay(out, invocation, cell->case_name, replay_line_of(report, cell),
                        cell->topology, cell->seed);
        fclose(out);
    }
    return rk_sql_allocated(report->store, line);
}

bool rk_next_item(const rk_report *report, rk_change change, int *cursor, rk_report_item *item) {
    const rk_comparison *comparison = &report->comparison;
    while (*cursor < comparison->entry_count && !rk_is_reported_as(comparison, *cursor, change))
        ++*cursor;
    if (*cursor == comparison->entry_count)
        return false;
    rk_describe_entry(report, &comparison->entries[*cursor], change, item);
    const rk_series *series = &comparison->series[item->entry->series];
    while (++*cursor < series->first + series->count)
        item->cells += rk_is_reported_as(comparison, *cursor, change);
    size_t length = strlen(item->title);
    if (item->cells > 1)
        snprintf(item->title + length, sizeof item->title - length, " and %d more",
                 item->cells - 1);
    return true;
}

bool rk_next_warned_item(const rk_report *report, int *cursor, rk_report_item *item) {
    const rk_comparison *comparison = &report->comparison;
    while (*cursor < comparison->entry_count) {
        const rk_entry *entry = &comparison->entries[(*cursor)++];
        if (rk_is_warned(entry->now)) {
            rk_describe_entry(report, entry, entry->change, item);
            return true;
        }
    }
    return false;
}

void rk_describe_changes(const rk_report *report, char sentence[RK_SENTENCE_SIZE]) {
    int length = 0;
    sentence[0] = '\0';
    for (rk_change change = 0; change < RK_UNCHANGED; change++) {
        const char *title = rk_change_title(change);
        if (report->comparison.counts[change])
            length += snprintf(sentence + length, RK_SENTENCE_SIZE - length, "%s%d %c%s",
                               length ? ", " : "", report->comparison.counts[change],
                               tolower(title[0]), title + 1);
    }
}
