#include "reports/speeds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// With fewer, one case that has slowed down could pass for the machine.
enum { FEWEST_CASES_FOR_DRIFT = 3 };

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

static const rk_stored_cell *first_cell_of(const rk_comparison *self, int series) {
    return rk_cell_of(&self->entries[self->series[series].first]);
}

// Whether it has enough samples, and the backend and device of `platform`, if that is given.
static bool counts_for(const rk_comparison *self, int series, const rk_stored_cell *platform) {
    const rk_stored_cell *cell = first_cell_of(self, series);
    return self->series[series].timing.verdict >= RK_SAME_SPEED &&
           (!platform || (strcmp(cell->backend, platform->backend) == 0 &&
                          strcmp(cell->device, platform->device) == 0));
}

static double ratio_of(const rk_timing *timing) {
    return timing->after / timing->before;
}

static double scatter_of(const rk_timing *timing) {
    return timing->scatter;
}

// The median over the cases of each one's median, so that a case of many series counts once. It is
// 1 with fewer cases than `fewest`. `numbers` has room for every series.
static double typical(const rk_comparison *self, const rk_stored_cell *platform,
                      double (*figure)(const rk_timing *), int fewest, double *numbers) {
    int cases = 0;
    for (int i = 0, count = 0; i < self->series_count; i++) {
        if (counts_for(self, i, platform))
            numbers[cases + count++] = figure(&self->series[i].timing);
        bool ends_a_case =
            i + 1 == self->series_count ||
            strcmp(first_cell_of(self, i)->case_name, first_cell_of(self, i + 1)->case_name) != 0;
        if (ends_a_case && count > 0) {
            rk_sort_numbers(numbers + cases, count);
            numbers[cases] = rk_median(numbers + cases, count);
            cases++;
            count = 0;
        }
    }
    rk_sort_numbers(numbers, cases);
    return cases >= fewest ? rk_median(numbers, cases) : 1;
}

// Each backend and device runs at a time of its own, and has its own noise.
static void judge_platform(rk_comparison *self, const rk_stored_cell *platform, double *numbers) {
    rk_allowance allowance =
        rk_allowance_for(typical(self, platform, ratio_of, FEWEST_CASES_FOR_DRIFT, numbers),
                         typical(self, platform, scatter_of, 1, numbers));
    self->least_ratio = fmax(self->least_ratio, allowance.least_ratio);
    for (int i = 0; i < self->series_count; i++)
        if (counts_for(self, i, platform)) {
            rk_judge_timing(&self->series[i].timing, allowance);
            self->series[i].least_ratio = allowance.least_ratio;
        }
}

bool rk_compare_speeds(rk_comparison *comparison) {
    double *numbers = malloc(
        (comparison->baseline->sample_count + comparison->run->sample_count + 1) * sizeof *numbers);
    if (!numbers)
        return false;
    for (int i = 0; i < comparison->series_count; i++)
        measure_series(comparison, &comparison->series[i], numbers,
                       numbers + comparison->baseline->sample_count);
    comparison->typical_ratio =
        typical(comparison, NULL, ratio_of, FEWEST_CASES_FOR_DRIFT, numbers);
    for (int i = 0; i < comparison->series_count; i++) {
        if (counts_for(comparison, i, NULL) && comparison->series[i].least_ratio == 0)
            judge_platform(comparison, first_cell_of(comparison, i), numbers);
        comparison->timings[comparison->series[i].timing.verdict]++;
    }
    free(numbers);
    comparison->counts[RK_GOT_SLOWER] = comparison->regressions[RK_GOT_SLOWER] =
        comparison->timings[RK_SLOWER];
    comparison->counts[RK_GOT_FASTER] = comparison->timings[RK_FASTER];
    return true;
}
