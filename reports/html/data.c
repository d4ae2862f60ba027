// Cells refer to findings, coverages and timelines by index, since many share one. The page has to
// stay small, so those are added in order of interest, and past a budget are shortened or left out.
#include "reports/html/data.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "reports/formats/coverage_text.h"
#include "reports/formats/formats.h"
#include "reports/formats/items.h"
#include "reports/html/history.h"
#include "reports/installed.h"
#include "reports/result.h"
#include "reports/store/load.h"
#include "reports/store/sql.h"
#include "reports/warnings.h"

enum { TEXT_BYTES = 1500000, TIMELINE_BYTES = 3500000, PLOT_BYTES = 1000000, SHORT_TEXT = 60 };

typedef struct {
    json_t *items;
    json_t *index_of; // by a key
    size_t bytes;
} shared_list;

typedef struct {
    const rk_report *report;
    shared_list findings, warnings, coverages, timelines;
    size_t plot_bytes;
} page;

static shared_list new_list(void) {
    return (shared_list){.items = json_array(), .index_of = json_object()};
}

static json_t *add_to(shared_list *list, const char *key, json_t *item, size_t bytes) {
    if (!item)
        return NULL;
    json_object_set_new_nocheck(list->index_of, key,
                                json_integer((json_int_t)json_array_size(list->items)));
    json_array_append_new(list->items, item);
    list->bytes += bytes;
    return json_object_get(list->index_of, key);
}

static json_t *shortened(const char *text) {
    char start[SHORT_TEXT + sizeof "..."];
    snprintf(start, sizeof start, "%.*s%s", SHORT_TEXT, text,
             strlen(text) > SHORT_TEXT ? "..." : "");
    return rk_json_text(start);
}

// These four give a borrowed index, or NULL.

static json_t *finding_of(page *self, const rk_stored_cell *cell) {
    json_t *index = json_object_get(self->findings.index_of, cell->finding);
    if (index)
        return index;
    json_t *finding = json_loads(cell->finding, 0, NULL);
    if (self->findings.bytes > TEXT_BYTES && cell->message) {
        json_object_set_new(finding, "message", shortened(cell->message));
        json_object_del(finding, "locations");
    }
    return add_to(&self->findings, cell->finding, finding, strlen(cell->finding));
}

static json_t *warnings_of(page *self, const rk_stored_cell *cell) {
    json_t *index = json_object_get(self->warnings.index_of, cell->warnings);
    if (index)
        return index;
    json_t *warnings = rk_cell_warnings(cell);
    for (size_t i = 0; self->warnings.bytes > TEXT_BYTES && i < json_array_size(warnings); i++) {
        json_t *warning = json_array_get(warnings, i);
        json_object_set_new(warning, "message", shortened(rk_warning_message(warning)));
        json_object_del(warning, "locations");
    }
    return add_to(&self->warnings, cell->warnings, warnings, strlen(cell->warnings));
}

static json_t *coverage_of(page *self, const rk_stored_cell *cell) {
    json_t *coverage = rk_describe_coverage(&cell->coverage);
    char *key = coverage ? json_dumps(coverage, JSON_COMPACT) : NULL;
    json_t *index = key ? json_object_get(self->coverages.index_of, key) : NULL;
    if (key && !index) {
        json_t *reasons = json_object_get(coverage, "reasons");
        for (size_t i = 0; self->coverages.bytes > TEXT_BYTES && i < json_array_size(reasons); i++)
            json_array_set_new(reasons, i,
                               shortened(json_string_value(json_array_get(reasons, i))));
        index = add_to(&self->coverages, key, json_incref(coverage), strlen(key));
    }
    free(key);
    json_decref(coverage);
    return index;
}

static json_t *timeline_of(page *self, const rk_stored_cell *cell, size_t budget) {
    char key[24];
    snprintf(key, sizeof key, "%" PRId64, cell->timeline_id);
    json_t *index = json_object_get(self->timelines.index_of, key);
    if (index || self->timelines.bytes > budget || !rk_sql_is_sound(self->report->store))
        return index;
    json_t *timeline = NULL;
    size_t bytes = 0;
    rk_store_load_timeline(self->report->store, cell->timeline_id, &timeline, &bytes);
    return add_to(&self->timelines, key, timeline, bytes);
}

static json_t *outcome_of(page *self, const rk_stored_cell *cell, size_t timeline_budget) {
    if (!cell)
        return json_null();
    json_t *outcome = rk_outcome_json(cell);
    if (cell->reason && (self->findings.bytes += strlen(cell->reason)) > TEXT_BYTES)
        json_object_set_new(outcome, "reason", shortened(cell->reason));
    if (cell->finding)
        json_object_set(outcome, "finding", finding_of(self, cell));
    if (cell->warnings)
        json_object_set(outcome, "warnings", warnings_of(self, cell));
    json_object_set(outcome, "coverage", coverage_of(self, cell));
    if (cell->timeline_id)
        json_object_set(outcome, "timeline", timeline_of(self, cell, timeline_budget));
    return outcome;
}

// Null if the page has no room for it.
static json_t *plot_of(page *self, const rk_stored_cell *cell) {
    if (self->plot_bytes > PLOT_BYTES)
        return json_null();
    self->plot_bytes += strlen(cell->comparison);
    return json_loads(cell->comparison, 0, NULL);
}

typedef enum { CHANGED, WITH_A_FINDING, THE_REST, INTERESTS } interest;

static interest interest_of(const rk_entry *entry) {
    return entry->change < RK_ADDED     ? CHANGED
           : rk_cell_of(entry)->finding ? WITH_A_FINDING
                                        : THE_REST;
}

static json_t *cells_of(page *self) {
    const rk_comparison *comparison = &self->report->comparison;
    json_t *cells = json_array();
    for (int i = 0; i < comparison->entry_count; i++)
        json_array_append_new(cells, rk_identity_json(rk_cell_of(&comparison->entries[i])));
    for (interest turn = CHANGED; turn < INTERESTS; turn++)
        for (int i = 0; i < comparison->entry_count; i++) {
            const rk_entry *entry = &comparison->entries[i];
            json_t *cell = json_array_get(cells, i);
            if (interest_of(entry) != turn)
                continue;
            json_object_set_new(cell, "series", json_integer(entry->series));
            json_object_set_new(cell, "now", outcome_of(self, entry->now, TIMELINE_BYTES));
            if (comparison->baseline && entry->change != RK_UNCHANGED)
                json_object_set_new(cell, "before",
                                    outcome_of(self, entry->before, TIMELINE_BYTES / 8));
            rk_add_warning_changes(cell, entry);
            if (entry->now && entry->now->comparison)
                json_object_set_new(cell, "comparison", plot_of(self, entry->now));
            if (rk_is_change_of_checks(entry->change)) {
                rk_report_item item;
                rk_describe_entry(self->report, entry, entry->change, &item);
                json_object_set_new(cell, "changed_checks", rk_json_text(item.detail));
            }
        }
    return cells;
}

static json_t *sections_of(const rk_comparison *comparison) {
    json_t *sections = json_array();
    for (rk_change change = 0; change < RK_UNCHANGED; change++) {
        if (!comparison->counts[change])
            continue;
        json_t *cells = json_array();
        for (int i = 0; i < comparison->entry_count; i++)
            if (rk_is_reported_as(comparison, i, change))
                json_array_append_new(cells, json_integer(i));
        json_array_append_new(sections,
                              json_pack("{s:s, s:s, s:b, s:o}", "kind", rk_change_name(change),
                                        "title", rk_change_title(change), "is_regression",
                                        comparison->regressions[change] > 0, "cells", cells));
    }
    return sections;
}

static json_t *series_of(const rk_comparison *comparison) {
    static const char *const verdicts[RK_TIMING_VERDICTS] = {[RK_SAME_SPEED] = "same",
                                                             [RK_INCONCLUSIVE] = "inconclusive",
                                                             [RK_SLOWER] = "slower",
                                                             [RK_FASTER] = "faster"};
    json_t *list = json_array();
    for (int i = 0; i < comparison->series_count; i++) {
        const rk_timing *timing = &comparison->series[i].timing;
        const char *verdict = verdicts[timing->verdict];
        json_array_append_new(
            list, json_pack("{s:[], s:o*, s:s*, s:o*, s:o*}", "history", "of_variant",
                            timing->is_of_the_variant ? json_true() : NULL, "verdict", verdict,
                            "before", verdict ? json_real(timing->before) : NULL, "after",
                            verdict ? json_real(timing->after) : NULL));
    }
    return list;
}

static void add_cases_of(json_t *cases, const rk_run *run) {
    for (int i = 0; i < run->case_count; i++) {
        const rk_case_note *note = &run->cases[i];
        json_t *name = rk_json_text(note->name);
        json_object_set_new(cases, json_string_value(name),
                            json_pack("{s:o, s:o, s:o, s:o*}", "family", rk_json_text(note->family),
                                      "source", rk_json_text(note->source), "summary",
                                      rk_json_text(note->summary), "replay",
                                      note->replay ? rk_json_text(note->replay) : NULL));
        json_decref(name);
    }
}

static json_t *verdict_of(const rk_report *report) {
    json_t *notes = json_array();
    for (int i = 0; i < report->note_count; i++)
        json_array_append_new(notes, json_string(report->notes[i]));
    const char *state = rk_is_warning(report)                ? "warning"
                        : report->standing == RK_ALL_IS_WELL ? "good"
                                                             : "bad";
    return json_pack("{s:s, s:s, s:s, s:o}", "state", state, "headline", report->headline, "tally",
                     report->tally, "notes", notes);
}

json_t *rk_page_data(const rk_report *report) {
    const rk_comparison *comparison = &report->comparison;
    page self = {.report = report,
                 .findings = new_list(),
                 .warnings = new_list(),
                 .coverages = new_list(),
                 .timelines = new_list()};
    json_t *cases = json_object();
    add_cases_of(cases, &report->baseline);
    add_cases_of(cases, &report->run);
    json_t *series = series_of(comparison);
    json_t *history_runs = json_array();
    rk_load_history(report, history_runs, series);
    json_t *cells = cells_of(&self);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"verdict", verdict_of(report)},
        {"run", rk_run_json(&report->run)},
        {"baseline", comparison->baseline ? rk_run_json(comparison->baseline) : json_null()},
        {"replay_options", report->run.timeout > 0
                               ? json_sprintf(" --timeout %g", report->run.timeout)
                               : json_string("")},
        {"environment", json_incref(report->environment)},
        {"sections", sections_of(comparison)},
        {"installed", rk_answers_json(&report->run)},
        {"timing", rk_json_text(report->timing[0] ? report->timing : NULL)},
        {"cases", cases},
        {"cells", cells},
        {"findings", self.findings.items},
        {"warnings", self.warnings.items},
        {"coverages", self.coverages.items},
        {"timelines", self.timelines.items},
        {"series", series},
        {"history_runs", history_runs},
    };
    json_t *data = json_object();
    for (size_t i = 0; i < sizeof fields / sizeof fields[0]; i++)
        if (json_object_set_new(data, fields[i].key, fields[i].value) != 0)
            rk_sql_refuse(report->store, "out of memory");
    json_decref(self.findings.index_of);
    json_decref(self.warnings.index_of);
    json_decref(self.coverages.index_of);
    json_decref(self.timelines.index_of);
    if (rk_sql_is_sound(report->store))
        return data;
    json_decref(data);
    return NULL;
}
