#include "reports/compare.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "reports/installed.h"
#include "reports/warnings.h"

static const struct {
    const char *name, *title;
} changes[] = {
    [RK_NEWLY_FAILING] = {"newly_failing", "Newly failing"},
    [RK_FAILING] = {"failing", "Failing"},
    [RK_FLAKY] = {"flaky", "Flaky"},
    [RK_CHANGED_FINDING] = {"changed_finding", "Changed finding"},
    [RK_NEWLY_UNCHECKED] = {"newly_unchecked", "No longer checked"},
    [RK_NEWLY_SKIPPED] = {"newly_skipped", "Newly skipped"},
    [RK_MISSING] = {"missing", "Missing"},
    [RK_GOT_SLOWER] = {"slower", "Slower"},
    [RK_STILL_FAILING] = {"still_failing", "Still failing"},
    [RK_NEWLY_PARTIAL] = {"newly_partial", "Now checked in part"},
    [RK_NEW_WARNINGS] = {"new_warnings", "With new warnings"},
    [RK_NEWLY_FIXED] = {"newly_fixed", "Newly fixed"},
    [RK_GONE_WARNINGS] = {"gone_warnings", "With warnings gone"},
    [RK_GOT_FASTER] = {"faster", "Faster"},
    [RK_ADDED] = {"added", "Added"},
    [RK_UNCHANGED] = {"unchanged", "Unchanged"},
};

const char *rk_change_name(rk_change change) {
    return changes[change].name;
}

const char *rk_change_title(rk_change change) {
    return changes[change].title;
}

static bool agree_on(const json_t *a, const json_t *b, const char *key) {
    const json_t *value = json_object_get(a, key);
    return value ? json_equal(value, json_object_get(b, key)) : !json_object_get(b, key);
}

// By kind and place. A message has numbers and source lines, which change for no reason that
// matters.
static bool is_same_finding(const rk_stored_cell *a, const rk_stored_cell *b) {
    if (!a->finding || !b->finding || strcmp(a->finding, b->finding) == 0)
        return !a->finding == !b->finding;
    json_t *one = json_loads(a->finding, 0, NULL);
    json_t *other = json_loads(b->finding, 0, NULL);
    bool comes_by_the_clock = a->finding_kind && strcmp(a->finding_kind, "timeout") == 0;
    bool same =
        agree_on(one, other, "kind") &&
        (comes_by_the_clock || (agree_on(one, other, "step") && agree_on(one, other, "tensor") &&
                                agree_on(one, other, "group")));
    json_decref(one);
    json_decref(other);
    return same;
}

static rk_change change_between(const rk_stored_cell *before, const rk_stored_cell *now,
                                bool has_baseline) {
    if (now && now->state == RK_CELL_FLAKY)
        return RK_FLAKY;
    if (!has_baseline)
        return rk_is_in_trouble(now) ? RK_FAILING : RK_UNCHANGED;
    if (!rk_has_run(now))
        return !rk_has_run(before) ? RK_UNCHANGED : now ? RK_NEWLY_SKIPPED : RK_MISSING;
    if (rk_is_in_trouble(now) && (!rk_is_in_trouble(before) || before->passed > 0))
        return RK_NEWLY_FAILING;
    if (!rk_has_run(before))
        return RK_ADDED;
    if (rk_is_in_trouble(before) && !rk_is_in_trouble(now))
        return RK_NEWLY_FIXED;
    if (!is_same_finding(before, now))
        return RK_CHANGED_FINDING;
    return rk_is_in_trouble(now) ? RK_STILL_FAILING : RK_UNCHANGED;
}

static bool is_regression(const rk_entry *entry) {
    if (entry->change == RK_FLAKY)
        return !rk_is_in_trouble(entry->before);
    return entry->change == RK_CHANGED_FINDING ? rk_is_in_trouble(entry->now)
                                               : entry->change <= RK_MISSING;
}

bool rk_next_changed_check(const rk_entry *entry, const char **list, rk_substring *check) {
    const rk_coverage *before = &entry->before->coverage;
    const rk_coverage *now = &entry->now->coverage;
    while (rk_next_check(list, check))
        if (entry->change == RK_NEWLY_UNCHECKED ? rk_check_is_lost(before, now, *check)
                                                : rk_check_became_partial(before, now, *check))
            return true;
    return false;
}

static bool has_changed_check(rk_entry entry, rk_change change) {
    if (!entry.before || !entry.now)
        return false;
    entry.change = change;
    const char *list = entry.before->coverage.ever_checked;
    return rk_next_changed_check(&entry, &list, &(rk_substring){0});
}

static bool has_warning_beyond(const rk_stored_cell *cell, const rk_stored_cell *other) {
    if (!cell || !cell->warnings)
        return false;
    json_t *warnings = rk_warnings_only_in(cell, other);
    bool any = json_array_size(warnings) > 0;
    json_decref(warnings);
    return any;
}

// A job that a new finding has cut short may not have come as far as its warning.
static void compare_warnings(rk_comparison *self, rk_entry *entry) {
    const rk_stored_cell *now = entry->now;
    entry->has_new_warnings = has_warning_beyond(now, entry->before);
    entry->has_gone_warnings = rk_has_run(now) && now->state != RK_CELL_ERRED &&
                               has_warning_beyond(entry->before, now) &&
                               (!now->finding || is_same_finding(entry->before, now));
    self->counts[RK_NEW_WARNINGS] += entry->has_new_warnings;
    self->counts[RK_GONE_WARNINGS] += entry->has_gone_warnings;
}

static void add_entry(rk_comparison *self, const rk_stored_cell *before,
                      const rk_stored_cell *now) {
    if (!now && (!rk_has_run(before) || self->run->is_rerun))
        return;
    rk_entry *entry = &self->entries[self->entry_count];
    *entry = (rk_entry){
        .now = now, .before = before, .change = change_between(before, now, self->baseline)};
    if (rk_is_installed_run(self->run)) // its failures are answers, which are reported apart
        entry->change = RK_UNCHANGED;
    // A lost check must not hide behind a change that is no regression, such as a fix.
    if (!is_regression(entry) && has_changed_check(*entry, RK_NEWLY_UNCHECKED))
        entry->change = RK_NEWLY_UNCHECKED;
    else if (entry->change == RK_UNCHANGED && has_changed_check(*entry, RK_NEWLY_PARTIAL))
        entry->change = RK_NEWLY_PARTIAL;
    entry->is_regression = is_regression(entry);
    if (self->baseline)
        compare_warnings(self, entry);
    self->counts[entry->change]++;
    self->regressions[entry->change] += entry->is_regression;
    if (self->entry_count == 0 || rk_order_series(rk_cell_of(entry - 1), rk_cell_of(entry)) != 0)
        self->series[self->series_count++] = (rk_series){.first = self->entry_count, .timed = -1};
    entry->series = self->series_count - 1;
    self->series[entry->series].count++;
    self->entry_count++;
}

static void pair_cells(rk_comparison *self, const rk_run *baseline) {
    const rk_run *run = self->run;
    for (int earlier = 0, later = 0; earlier < baseline->cell_count || later < run->cell_count;) {
        int order = earlier == baseline->cell_count ? 1
                    : later == run->cell_count
                        ? -1
                        : rk_order_cells(&baseline->cells[earlier], &run->cells[later]);
        const rk_stored_cell *before = order <= 0 ? &baseline->cells[earlier++] : NULL;
        add_entry(self, before, order >= 0 ? &run->cells[later++] : NULL);
    }
}

bool rk_compare_runs(rk_comparison *comparison, const rk_run *run, const rk_run *baseline) {
    size_t room = (size_t)run->cell_count + (baseline ? baseline->cell_count : 0) + 1;
    *comparison = (rk_comparison){
        .run = run,
        .baseline = baseline,
        .entries = calloc(room, sizeof(rk_entry)),
        .series = calloc(room, sizeof(rk_series)),
        .typical_ratio = 1,
    };
    if (!comparison->entries || !comparison->series)
        return false;
    pair_cells(comparison, baseline ? baseline : &(rk_run){0});
    return true;
}

void rk_comparison_close(rk_comparison *comparison) {
    free(comparison->entries);
    free(comparison->series);
}

bool rk_is_reported_as(const rk_comparison *comparison, int entry, rk_change change) {
    const rk_series *series = &comparison->series[comparison->entries[entry].series];
    if (change == RK_GOT_SLOWER || change == RK_GOT_FASTER)
        return series->timed == entry &&
               series->timing.verdict == (change == RK_GOT_SLOWER ? RK_SLOWER : RK_FASTER);
    if (change == RK_NEW_WARNINGS)
        return comparison->entries[entry].has_new_warnings;
    if (change == RK_GONE_WARNINGS)
        return comparison->entries[entry].has_gone_warnings;
    return comparison->entries[entry].change == change;
}

rk_change rk_foremost_change(const rk_comparison *comparison, int entry) {
    rk_change own = comparison->entries[entry].change;
    if (rk_is_reported_as(comparison, entry, RK_GOT_SLOWER))
        return RK_GOT_SLOWER;
    static const rk_change lesser[] = {RK_NEW_WARNINGS, RK_GONE_WARNINGS, RK_GOT_FASTER};
    for (size_t i = 0; own == RK_UNCHANGED && i < sizeof lesser / sizeof lesser[0]; i++)
        if (rk_is_reported_as(comparison, entry, lesser[i]))
            return lesser[i];
    return own;
}
