// JUnit's XML, in the subset that CI systems share: a suite for each case, and a test for each
// cell. A last suite has one test for the run as a whole, so that a reader who sees only this file
// is never green where `report` is not.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "reports/escape.h"
#include "reports/formats/coverage_text.h"
#include "reports/formats/formats.h"
#include "reports/formats/items.h"
#include "reports/store/sql.h"
#include "reports/warnings.h"

typedef enum { PASSED, FAILURE, ERROR, SKIPPED, RESULTS } result;

typedef struct {
    int tests, of[RESULTS];
    double seconds;
} totals;

static result result_of(const rk_comparison *comparison, int index) {
    const rk_entry *entry = &comparison->entries[index];
    if (entry->now && entry->now->state == RK_CELL_ERRED)
        return ERROR;
    if (entry->is_regression || rk_is_in_trouble(entry->now) ||
        rk_foremost_change(comparison, index) == RK_GOT_SLOWER)
        return FAILURE;
    // Most readers hide the output of a test that passed, so an unchecked one would look checked.
    return rk_has_run(entry->now) && !rk_passed_unchecked(entry->now) ? PASSED : SKIPPED;
}

static double seconds_of(const rk_entry *entry) {
    return entry->now ? rk_median(entry->now->seconds, entry->now->samples) : 0;
}

static totals add_up(const rk_comparison *comparison, int first, int end) {
    totals sum = {.tests = end - first};
    for (int i = first; i < end; i++) {
        sum.of[result_of(comparison, i)]++;
        sum.seconds += seconds_of(&comparison->entries[i]);
    }
    return sum;
}

static void write_xml(FILE *out, const char *before, const char *text) {
    fputs(before, out);
    rk_write_text(out, RK_FOR_XML, text);
}

static void open_suite(FILE *out, const char *name, totals sum) {
    write_xml(out, "  <testsuite name=\"", name);
    fprintf(out, "\" tests=\"%d\" failures=\"%d\" errors=\"%d\" skipped=\"%d\" time=\"%.3f\">\n",
            sum.tests, sum.of[FAILURE], sum.of[ERROR], sum.of[SKIPPED], sum.seconds);
}

static void write_ending(FILE *out, const rk_report *report, int index, result ending) {
    static const char *const tags[] = {
        [FAILURE] = "failure", [ERROR] = "error", [SKIPPED] = "skipped"};
    const rk_entry *entry = &report->comparison.entries[index];
    rk_change change = rk_foremost_change(&report->comparison, index);
    rk_report_item item;
    rk_describe_entry(report, entry, change, &item);
    fprintf(out, "      <%s message=\"", tags[ending]);
    if (ending == SKIPPED) {
        write_xml(out, "",
                  rk_passed_unchecked(entry->now) ? "It passed, but no check applied"
                                                  : item.detail);
        fputs("\"/>\n", out);
        return;
    }
    if (change != RK_UNCHANGED) // as all the cells of a run with --installed are
        write_xml(out, rk_change_title(change), item.detail[0] ? ": " : "");
    write_xml(out, "", item.detail);
    fprintf(out, "\" type=\"%s\">", rk_change_name(change));
    write_xml(out, "", item.detail);
    char *replay = rk_case_replay_entry(report, entry);
    write_xml(out, "\n", replay ? replay : "");
    free(replay);
    fprintf(out, "</%s>\n", tags[ending]);
}

static void write_coverage(FILE *out, const rk_entry *entry, const json_t *coverage) {
    const char *checked = json_string_value(json_object_get(coverage, "checked"));
    const json_t *reasons = json_object_get(coverage, "reasons");
    fputs("      <system-out>", out);
    if (checked)
        write_xml(out, checked[0] ? "Checked: " : "No check applied", checked);
    for (size_t i = 0; i < json_array_size(reasons); i++)
        write_xml(out, checked || i ? "\nNot checked: " : "Not checked: ",
                  json_string_value(json_array_get(reasons, i)));
    if (entry->change == RK_NEWLY_PARTIAL)
        fprintf(out, "\n%s, unlike in the baseline", rk_change_title(entry->change));
    fputs("</system-out>\n", out);
}

static void write_warnings_of(FILE *out, const char *heading, json_t *warnings) {
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        char name[RK_SENTENCE_SIZE];
        rk_name_warning(json_array_get(warnings, i), name, sizeof name);
        write_xml(out, heading, name);
        write_xml(out, ": ", rk_warning_message(json_array_get(warnings, i)));
        fputc('\n', out);
    }
    json_decref(warnings);
}

static void write_warnings(FILE *out, const rk_report *report, const rk_entry *entry) {
    fputs("      <system-err>", out);
    write_warnings_of(out, "Warning: ", rk_cell_warnings(entry->now));
    if (entry->has_new_warnings) {
        rk_report_item item;
        rk_describe_entry(report, entry, RK_NEW_WARNINGS, &item);
        write_xml(out, "New since the baseline: ", item.detail);
        fputc('\n', out);
    }
    if (entry->has_gone_warnings)
        write_warnings_of(
            out, "Gone since the baseline: ", rk_warnings_only_in(entry->before, entry->now));
    fputs("</system-err>\n", out);
}

static void write_test(FILE *out, const rk_report *report, int index) {
    const rk_entry *entry = &report->comparison.entries[index];
    const rk_stored_cell *cell = rk_cell_of(entry);
    write_xml(out, "    <testcase classname=\"", cell->case_name);
    write_xml(out, "\" name=\"", cell->variant);
    write_xml(out, " ", cell->topology);
    write_xml(out, " ", cell->backend);
    write_xml(out, "/", cell->device);
    fprintf(out, " seed %" PRId64 "\" time=\"%.3f\"", cell->seed, seconds_of(entry));
    result ending = result_of(&report->comparison, index);
    json_t *coverage = entry->now ? rk_describe_coverage(&entry->now->coverage) : NULL;
    bool tells_of_warnings = entry->has_gone_warnings || (entry->now && entry->now->warnings);
    if (ending == PASSED && !coverage && !tells_of_warnings) {
        fputs("/>\n", out);
        return;
    }
    fputs(">\n", out);
    if (ending != PASSED)
        write_ending(out, report, index, ending);
    if (coverage)
        write_coverage(out, entry, coverage);
    if (tells_of_warnings)
        write_warnings(out, report, entry);
    fputs("    </testcase>\n", out);
    json_decref(coverage);
}

static void write_run_test(FILE *out, const rk_report *report, bool fails) {
    open_suite(out, "rankle", (totals){.tests = 1, .of[FAILURE] = fails});
    fputs("    <testcase classname=\"rankle\" name=\"the run is complete, and ran something\" "
          "time=\"0.000\">\n",
          out);
    if (fails)
        fprintf(out, "      <failure message=\"%s\" type=\"run\">%s</failure>\n", report->headline,
                report->tally);
    fprintf(out, "      <system-out>%s\n%s", report->headline, report->tally);
    for (int i = 0; i < report->note_count; i++)
        fprintf(out, "\n%s", report->notes[i]);
    fputs("</system-out>\n    </testcase>\n  </testsuite>\n", out);
}

bool rk_render_junit(FILE *stream, const rk_report *report) {
    const rk_comparison *comparison = &report->comparison;
    bool run_fails = !rk_run_is_complete(&report->run) ||
                     report->run.tally[RK_CELL_SKIPPED] == report->run.cell_count;
    totals all = add_up(comparison, 0, comparison->entry_count);
    fprintf(stream,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"rankle\" tests=\"%d\" "
            "failures=\"%d\" errors=\"%d\" time=\"%.3f\">\n",
            all.tests + 1, all.of[FAILURE] + run_fails, all.of[ERROR], all.seconds);
    for (int first = 0, end = 0; first < comparison->entry_count; first = end) {
        const char *name = rk_cell_of(&comparison->entries[first])->case_name;
        while (end < comparison->entry_count &&
               strcmp(rk_cell_of(&comparison->entries[end])->case_name, name) == 0)
            end++;
        open_suite(stream, name, add_up(comparison, first, end));
        for (int i = first; i < end; i++)
            write_test(stream, report, i);
        fputs("  </testsuite>\n", stream);
    }
    write_run_test(stream, report, run_fails);
    fputs("</testsuites>\n", stream);
    return rk_sql_is_sound(report->store);
}
