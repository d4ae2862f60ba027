#include "reports/formats/formats.h"
#include "reports/installed.h"
#include "reports/result.h"
#include "reports/warnings.h"

json_t *rk_run_json(const rk_run *run) {
    return json_pack(
        "{s:I, s:o, s:o, s:o, s:o, s:o, s:b, s:I, s:I, s:I, s:I, s:I, s:I}", "id",
        (json_int_t)run->id, "label", rk_json_text(run->label[0] ? run->label : NULL), "started_at",
        rk_json_text(run->started_at), "commit", rk_json_text(run->commit), "hosts",
        rk_json_text(run->hosts), "command", rk_json_text(run->command), "complete",
        rk_run_is_complete(run), "planned", (json_int_t)run->planned_cells, "passed",
        (json_int_t)run->tally[RK_CELL_PASSED], "failed", (json_int_t)run->tally[RK_CELL_FAILED],
        "errors", (json_int_t)run->tally[RK_CELL_ERRED], "skipped",
        (json_int_t)run->tally[RK_CELL_SKIPPED], "flaky", (json_int_t)run->tally[RK_CELL_FLAKY]);
}

static json_t *series_identity(const rk_stored_cell *cell) {
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "case", rk_json_text(cell->case_name), "variant",
                     rk_json_text(cell->variant), "topology", rk_json_text(cell->topology),
                     "backend", rk_json_text(cell->backend), "device", rk_json_text(cell->device));
}

json_t *rk_identity_json(const rk_stored_cell *cell) {
    json_t *object = series_identity(cell);
    json_object_set_new(object, "seed", json_integer(cell->seed));
    return object;
}

json_t *rk_outcome_json(const rk_stored_cell *cell) {
    return json_pack("{s:s, s:i, s:i, s:o?, s:o*, s:o*, s:o*}", "state", rk_state_word(cell),
                     "samples", cell->samples, "passed", cell->passed, "seconds",
                     json_real(rk_median(cell->seconds, cell->samples)), "expected",
                     cell->expected ? rk_json_text(cell->expected) : NULL, "reason",
                     cell->reason ? rk_json_text(cell->reason) : NULL, "shared_gpus",
                     cell->shared_gpus ? json_true() : NULL);
}

static json_t *whole_outcome(const rk_stored_cell *cell) {
    if (!cell)
        return json_null();
    json_t *object = rk_outcome_json(cell);
    json_t *finding = cell->finding ? json_loads(cell->finding, 0, NULL) : NULL;
    json_object_update_missing_new(
        object, json_pack("{s:n, s:n, s:o?}", "expected", "reason", "finding", finding));
    json_object_set_new(object, "warnings", rk_cell_warnings(cell));
    if (cell->coverage.checked)
        json_object_set_new(object, "checked", rk_checks_json(cell->coverage.checked));
    if (cell->coverage.not_checked)
        json_object_set_new(object, "not_checked", rk_json_text(cell->coverage.not_checked));
    return object;
}

static json_t *changed_checks(const rk_entry *entry) {
    json_t *names = json_array();
    const char *list = entry->before->coverage.ever_checked;
    for (rk_substring check; rk_next_changed_check(entry, &list, &check);)
        json_array_append_new(names, json_stringn(check.start, check.length));
    return names;
}

static json_t *kinds_only_in(const rk_stored_cell *cell, const rk_stored_cell *other) {
    json_t *warnings = rk_warnings_only_in(cell, other);
    json_t *kinds = json_array();
    for (size_t i = 0; i < json_array_size(warnings); i++)
        json_array_append(kinds, json_object_get(json_array_get(warnings, i), "kind"));
    json_decref(warnings);
    return kinds;
}

void rk_add_warning_changes(json_t *cell, const rk_entry *entry) {
    if (entry->has_new_warnings)
        json_object_set_new(cell, "new_warnings", kinds_only_in(entry->now, entry->before));
    if (entry->has_gone_warnings)
        json_object_set_new(cell, "gone_warnings", kinds_only_in(entry->before, entry->now));
}

static json_t *cells_json(const rk_comparison *comparison) {
    json_t *cells = json_array();
    for (int i = 0; i < comparison->entry_count; i++) {
        const rk_entry *entry = &comparison->entries[i];
        rk_change change = rk_foremost_change(comparison, i);
        json_t *cell = rk_identity_json(rk_cell_of(entry));
        json_object_update_new(
            cell, json_pack("{s:s, s:b, s:o, s:o}", "change", rk_change_name(change), "regression",
                            entry->is_regression || change == RK_GOT_SLOWER, "now",
                            whole_outcome(entry->now), "before", whole_outcome(entry->before)));
        if (rk_is_change_of_checks(entry->change))
            json_object_set_new(cell, "changed_checks", changed_checks(entry));
        rk_add_warning_changes(cell, entry);
        json_array_append_new(cells, cell);
    }
    return cells;
}

static json_t *timings_json(const rk_comparison *comparison) {
    static const char *const verdicts[RK_TIMING_VERDICTS] = {
        [RK_UNLIKE_HARDWARE] = "unlike_hardware",
        [RK_TOO_FEW_SAMPLES] = "too_few_samples",
        [RK_SAME_SPEED] = "same",
        [RK_INCONCLUSIVE] = "inconclusive",
        [RK_SLOWER] = "slower",
        [RK_FASTER] = "faster"};
    json_t *timings = json_array();
    for (int i = 0; i < comparison->series_count; i++) {
        const rk_series *series = &comparison->series[i];
        if (series->timing.verdict == RK_NOT_TIMED)
            continue;
        bool measured = series->timed >= 0;
        json_t *timing = series_identity(rk_cell_of(&comparison->entries[series->first]));
        json_object_update_new(
            timing, json_pack("{s:s, s:o?, s:o?, s:o?}", "verdict",
                              verdicts[series->timing.verdict], "least_ratio",
                              series->least_ratio > 0 ? json_real(series->least_ratio) : NULL,
                              "before", measured ? json_real(series->timing.before) : NULL, "now",
                              measured ? json_real(series->timing.after) : NULL));
        json_object_update_new(timing,
                               json_pack("{s:s, s:i, s:i}", "of",
                                         series->timing.is_of_the_variant ? "variant" : "cell",
                                         "samples_before", series->timing.samples_before,
                                         "samples_now", series->timing.samples_after));
        json_array_append_new(timings, timing);
    }
    return timings;
}

bool rk_render_json(FILE *stream, const rk_report *report) {
    static const char *const standings[] = {[RK_ALL_IS_WELL] = "passed",
                                            [RK_NO_WORSE] = "no_worse",
                                            [RK_NOTHING_RAN] = "nothing_ran",
                                            [RK_GONE_WRONG] = "failed"};
    const rk_comparison *comparison = &report->comparison;
    json_t *notes = json_array();
    for (int i = 0; i < report->note_count; i++)
        json_array_append_new(notes, json_string(report->notes[i]));
    json_t *changes = json_object();
    for (rk_change change = 0; change < RK_UNCHANGED; change++)
        json_object_set_new(changes, rk_change_name(change),
                            json_integer(comparison->counts[change]));
    json_t *answers = rk_is_installed_run(&report->run) ? rk_answers_json(&report->run) : NULL;
    rk_print_json_line(stream,
                       json_pack("{s:s, s:s, s:o, s:o, s:o?, s:o, s:O, s:o, s:o, s:o*}", "verdict",
                                 standings[report->standing], "headline", report->headline, "notes",
                                 notes, "run", rk_run_json(comparison->run), "baseline",
                                 comparison->baseline ? rk_run_json(comparison->baseline) : NULL,
                                 "changes", changes, "environment", report->environment, "cells",
                                 cells_json(comparison), "timings", timings_json(comparison),
                                 "installed", answers));
    return true;
}
