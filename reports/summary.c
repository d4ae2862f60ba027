#include "reports/summary.h"

#include <inttypes.h>
#include <string.h>

#include "reports/coverage.h"
#include "reports/shorten.h"

enum { NO_TROUBLE, SKIPPED, WENT_WRONG };
enum { FAULTY_COLUMN = 30, WIDEST_TOPOLOGY = 48 };

void rk_tally_add(rk_tally *tally, const rk_result *result) {
    bool passed = strcmp(result->verdict, "pass") == 0;
    tally->passed += passed;
    tally->unchecked += passed && !result->expected && rk_no_check_applied(result->checked);
    tally->warned += json_array_size(result->warnings) > 0 && !(passed && result->expected);
    tally->failed += strcmp(result->verdict, "fail") == 0;
    tally->skipped += strcmp(result->verdict, "skip") == 0;
    tally->errors += strcmp(result->verdict, "error") == 0;
}

int64_t rk_tally_total(const rk_tally *tally) {
    return tally->passed + tally->failed + tally->skipped + tally->errors;
}

void rk_summary_add(rk_summary_row *row, const rk_result *result) {
    bool faulty = strcmp(result->variant, "faulty") == 0;
    rk_tally_add(faulty ? &row->faulty : &row->fixed, result);
    if (faulty)
        row->expected = result->expected;
    int trouble = !result->reason                        ? NO_TROUBLE
                  : strcmp(result->verdict, "skip") == 0 ? SKIPPED
                                                         : WENT_WRONG;
    bool earlier = result->seed < row->seed || (result->seed == row->seed && faulty);
    if (trouble == NO_TROUBLE || trouble < row->trouble || (trouble == row->trouble && !earlier))
        return;
    const char *message = rk_result_finding_message(result);
    row->trouble = trouble;
    row->variant = result->variant;
    row->seed = result->seed;
    snprintf(row->detail, sizeof row->detail, "%s%s", result->reason, message ? ": " : "");
    rk_append_message(row->detail, sizeof row->detail, message ? message : "");
}

static void print_entry(const rk_terminal *terminal, const rk_tally *tally, const char *if_passed,
                        const char *color, int width) {
    char text[64];
    int64_t wrong = tally->failed + tally->errors;
    const char *word = tally->failed ? "FAIL" : "ERROR";
    if (wrong && rk_tally_total(tally) > 1)
        snprintf(text, sizeof text, "%s (%" PRId64 " of %" PRId64 ")", word, wrong,
                 rk_tally_total(tally));
    else
        snprintf(text, sizeof text, "%s%s",
                 wrong              ? word
                 : tally->unchecked ? "unchecked"
                 : tally->passed    ? if_passed
                 : tally->skipped   ? "skipped"
                                    : "-",
                 tally->warned && !wrong ? ", with warnings" : "");
    bool is_plain_pass = tally->passed && !tally->unchecked && !tally->warned;
    color = wrong ? terminal->red : is_plain_pass ? color : terminal->yellow;
    fprintf(terminal->stream, "%s%-*s%s", color, width, text, terminal->plain);
}

static bool has_cells(const rk_summary_row *row) {
    return rk_tally_total(&row->faulty) + rk_tally_total(&row->fixed) > 0;
}

static void print_row(const rk_terminal *terminal, const rk_summary_row *row, int width) {
    char shown[64];
    snprintf(shown, sizeof shown, "shown: %s", row->expected ? row->expected : "");
    int length = (int)strlen(row->topology);
    bool has_faulty = rk_tally_total(&row->faulty) > 0;
    // A long topology runs on into an empty column, or else has a line to itself.
    if (length > width && length <= width + FAULTY_COLUMN && !has_faulty) {
        fprintf(terminal->stream, "  %-*s  ", width + FAULTY_COLUMN, row->topology);
    } else {
        if (length > width)
            fprintf(terminal->stream, "  %s\n", row->topology);
        fprintf(terminal->stream, "  %-*s  ", width, length > width ? "" : row->topology);
        print_entry(terminal, &row->faulty, row->expected ? shown : "hidden",
                    row->expected ? terminal->green : terminal->dim, FAULTY_COLUMN);
    }
    print_entry(terminal, &row->fixed, "clean", terminal->green, 0);
    fputc('\n', terminal->stream);
}

static bool is_same_case(const rk_summary_row *a, const rk_summary_row *b) {
    return has_cells(a) && strcmp(a->case_name, b->case_name) == 0;
}

static bool is_same_skip(const rk_summary_row *a, const rk_summary_row *b) {
    return a->trouble == SKIPPED && strcmp(a->detail, b->detail) == 0;
}

// Backwards, since a like row is mostly the one before.
static bool is_first(const rk_summary_row *rows, const rk_summary_row *row,
                     bool (*is_like)(const rk_summary_row *, const rk_summary_row *)) {
    for (const rk_summary_row *earlier = row; earlier > rows;)
        if (is_like(--earlier, row))
            return false;
    return is_like(row, row);
}

static void print_table(const rk_terminal *terminal, const rk_summary_row *rows, int count) {
    FILE *out = terminal->stream;
    int width = (int)strlen("case and topology");
    for (int i = 0; i < count; i++) {
        int length = (int)strlen(rows[i].topology);
        width = length > width && length <= WIDEST_TOPOLOGY ? length : width;
    }
    fprintf(out, "%s%-*s%-*s%s%s\n", terminal->dim, width + 4, "case and topology", FAULTY_COLUMN,
            "faulty", "fixed", terminal->plain);
    for (const rk_summary_row *first = rows; first < rows + count; first++) {
        if (!is_first(rows, first, is_same_case))
            continue;
        fprintf(out, "%s%s%s\n", terminal->bold, first->case_name, terminal->plain);
        for (const rk_summary_row *row = first; row < rows + count; row++)
            if (is_same_case(row, first))
                print_row(terminal, row, width);
    }
}

static void print_skips(const rk_terminal *terminal, const rk_summary_row *rows, int count) {
    for (const rk_summary_row *first = rows; first < rows + count; first++) {
        if (first->trouble != SKIPPED || !is_first(rows, first, is_same_skip))
            continue;
        int others = 0;
        for (const rk_summary_row *row = first + 1; row < rows + count; row++)
            others += is_same_skip(row, first);
        fprintf(terminal->stream, "\n%sskipped%s %s on %s", terminal->yellow, terminal->plain,
                first->case_name, first->topology);
        if (others)
            fprintf(terminal->stream, ", and %d more", others);
        fputc('\n', terminal->stream);
        rk_print_paragraph(terminal, "", 2, first->detail);
    }
}

void rk_print_summary(const rk_terminal *terminal, const rk_summary_row *rows, int count,
                      rk_invocation invocation) {
    FILE *out = terminal->stream;
    print_table(terminal, rows, count);
    print_skips(terminal, rows, count);
    for (const rk_summary_row *row = rows; row < rows + count; row++) {
        if (row->trouble != WENT_WRONG)
            continue;
        fprintf(out, "\n%s%s%s %s on %s, %s variant\n", terminal->red,
                row->faulty.failed || row->fixed.failed ? "FAILED" : "ERROR", terminal->plain,
                row->case_name, row->topology, row->variant);
        rk_print_paragraph(terminal, "", 2, row->detail);
        fputs("  ", out);
        rk_write_replay(out, invocation, row->case_name, row->replay, row->topology, row->seed);
        fputc('\n', out);
    }
    fputc('\n', out);
}

void rk_print_tally(const rk_terminal *terminal, const rk_tally *tally, const char *noun) {
    FILE *out = terminal->stream;
    bool red = tally->failed || tally->errors || !tally->passed;
    int64_t total = rk_tally_total(tally);
    fprintf(out, "%s%" PRId64 " %s%s: %" PRId64 " pass, %" PRId64 " fail",
            red                                 ? terminal->red
            : tally->unchecked || tally->warned ? terminal->yellow
                                                : terminal->green,
            total, noun, total == 1 ? "" : "s", tally->passed, tally->failed);
    if (tally->errors)
        fprintf(out, ", %" PRId64 " error", tally->errors);
    if (tally->skipped)
        fprintf(out, ", %" PRId64 " skip", tally->skipped);
    if (tally->unchecked)
        fprintf(out, " (%" PRId64 " passed unchecked)", tally->unchecked);
    if (tally->warned)
        fprintf(out, " (%" PRId64 " with warnings)", tally->warned);
    fputs(terminal->plain, out);
}
