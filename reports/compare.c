#include "reports/compare.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

// With fewer, one case that has slowed down could pass for the machine.
enum { FEWEST_CASES_FOR_DRIFT = 3 };

static const struct {
    const char *name, *title;
} changes[] = {
    [RK_NEWLY_FAILING] = {"newly_failing", "Newly failing"},
    [RK_FAILING] = {"failing", "Failing"},
    [RK_FLAKY] = {"flaky", "Flaky"},
    [RK_CHANGED_FINDING] = {"changed_finding", "Changed finding"},
    [RK_NEWLY_SKIPPED] = {"newly_skipped", "Newly skipped"},
    [RK_MISSING] = {"missing", "Missing"},
    [RK_GOT_SLOWER] = {"slower", "Slower"},
    [RK_STILL_FAILING] = {"still_failing", "Still failing"},
    [RK_NEWLY_FIXED] = {"newly_fixed", "Newly fixed"},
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

static void add_entry(rk_comparison *self, const rk_stored_cell *before,
                      const rk_stored_cell *now) {
    if (!now && !rk_has_run(before))
        return;
    rk_entry *entry = &self->entries[self->entry_count];
    *entry = (rk_entry){
        .now = now, .before = before, .change = change_between(before, now, self->baseline)};
    entry->is_regression = is_regression(entry);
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

// A series may lie in several shards, so all its samples must be from hardware like the first's.
static void measure_series(const rk_comparison *self, rk_series *series, double *before,
                           double *after) {
    int samples_before = 0;
    int samples_after = 0;
    for (int i = series->first; i < series->first + series->count; i++) {
        const rk_entry *entry = &self->entries[i];
        if (!entry->now || !entry->before || entry->now->state != RK_CELL_PASSED ||
            entry->before->state != RK_CELL_PASSED || rk_ran_on_stand_ins(entry->now))
            continue;
        series->timing.verdict = RK_UNLIKE_HARDWARE;
        if (!rk_on_like_hardware(self->run, entry->now, self->baseline, entry->before) ||
            (series->timed >= 0 && !rk_on_like_hardware(self->run, entry->now, self->run,
                                                        self->entries[series->timed].now)))
            continue;
        if (series->timed < 0)
            series->timed = i;
        memcpy(before + samples_before, entry->before->seconds,
               entry->before->samples * sizeof *before);
        memcpy(after + samples_after, entry->now->seconds, entry->now->samples * sizeof *after);
        samples_before += entry->before->samples;
        samples_after += entry->now->samples;
    }
    rk_sort_numbers(before, samples_before);
    rk_sort_numbers(after, samples_after);
    if (series->timed >= 0)
        series->timing = rk_measure_timing(before, samples_before, after, samples_after);
}

// The median over the cases of each one's median ratio, so that a case of many series counts once.
// Both arrays have room for every series.
static double typical_ratio_of(const rk_comparison *self, double *of_cases, double *of_series) {
    int cases = 0;
    for (int i = 0, count = 0; i < self->series_count; i++) {
        const rk_series *series = &self->series[i];
        if (series->timing.verdict == RK_SAME_SPEED)
            of_series[count++] = series->timing.after / series->timing.before;
        bool ends_a_case = i + 1 == self->series_count ||
                           strcmp(rk_cell_of(&self->entries[series->first])->case_name,
                                  rk_cell_of(&self->entries[series[1].first])->case_name) != 0;
        if (ends_a_case && count > 0) {
            rk_sort_numbers(of_series, count);
            of_cases[cases++] = rk_median(of_series, count);
            count = 0;
        }
    }
    rk_sort_numbers(of_cases, cases);
    return cases >= FEWEST_CASES_FOR_DRIFT ? rk_median(of_cases, cases) : 1;
}

static bool judge_timings(rk_comparison *self) {
    int64_t room = self->run->sample_count + self->baseline->sample_count;
    double *numbers = malloc((2 * room + 1) * sizeof *numbers);
    if (!numbers)
        return false;
    for (int i = 0; i < self->series_count; i++)
        measure_series(self, &self->series[i], numbers, numbers + room);
    self->typical_ratio = typical_ratio_of(self, numbers, numbers + room);
    free(numbers);
    for (int i = 0; i < self->series_count; i++) {
        rk_judge_timing(&self->series[i].timing, rk_machine_drift(self->typical_ratio));
        self->timings[self->series[i].timing.verdict]++;
    }
    self->counts[RK_GOT_SLOWER] = self->regressions[RK_GOT_SLOWER] = self->timings[RK_SLOWER];
    self->counts[RK_GOT_FASTER] = self->timings[RK_FASTER];
    return true;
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
    return !baseline || judge_timings(comparison);
}

void rk_comparison_close(rk_comparison *comparison) {
    free(comparison->entries);
    free(comparison->series);
}

bool rk_is_told_as(const rk_comparison *comparison, int entry, rk_change change) {
    const rk_series *series = &comparison->series[comparison->entries[entry].series];
    if (change == RK_GOT_SLOWER || change == RK_GOT_FASTER)
        return series->timed == entry &&
               series->timing.verdict == (change == RK_GOT_SLOWER ? RK_SLOWER : RK_FASTER);
    return comparison->entries[entry].change == change;
}
