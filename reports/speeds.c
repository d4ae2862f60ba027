#include "reports/speeds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// With fewer, one case that has slowed down could pass for the machine.
enum { FEWEST_CASES_FOR_DRIFT = 3 };

static int take_samples(double *to, const rk_stored_cell *cell, bool of_the_variant) {
    memcpy(to, of_the_variant ? cell->variant_seconds : cell->seconds, cell->samples * sizeof *to);
    return cell->samples;
}

// A series may lie in several shards, so all its samples must be from hardware like the first's.
static void measure_series(const rk_comparison *self, rk_series *series, bool of_the_variant,
                           double *before, double *after) {
    *series = (rk_series){.first = series->first, .count = series->count, .timed = -1};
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
        samples_before += take_samples(before + samples_before, entry->before, of_the_variant);
        samples_after += take_samples(after + samples_after, entry->now, of_the_variant);
    }
    rk_sort_numbers(before, samples_before);
    rk_sort_numbers(after, samples_after);
    if (series->timed >= 0)
        series->timing = rk_measure_timing(before, samples_before, after, samples_after);
    series->timing.is_of_the_variant = of_the_variant;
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

// The first series after those of this one's case.
static int end_of_case(const rk_comparison *self, int series) {
    int end = series;
    while (end < self->series_count &&
           strcmp(first_cell_of(self, end)->case_name, first_cell_of(self, series)->case_name) == 0)
        end++;
    return end;
}

static double ratio_of(const rk_timing *timing) {
    return timing->after / timing->before;
}

static double z_of(const rk_timing *timing) {
    return timing->z;
}

static double scatter_of(const rk_timing *timing) {
    return timing->scatter;
}

// The series [first, end) of one case that count for a platform.
typedef struct {
    int first, end;
    const rk_stored_cell *platform;
} case_span;

// Sorts a figure of each into `numbers`, and returns how many there are.
static int gather(const rk_comparison *self, case_span span, double (*figure)(const rk_timing *),
                  double *numbers) {
    int count = 0;
    for (int i = span.first; i < span.end; i++)
        if (counts_for(self, i, span.platform))
            numbers[count++] = figure(&self->series[i].timing);
    rk_sort_numbers(numbers, count);
    return count;
}

// The median over the cases of each one's median, so that a case of many series counts once. It is
// 1 with fewer cases than `fewest`. `numbers` has room for every series.
static double typical(const rk_comparison *self, const rk_stored_cell *platform,
                      double (*figure)(const rk_timing *), int fewest, double *numbers) {
    int cases = 0;
    for (case_span span = {.platform = platform}; span.first < self->series_count;
         span.first = span.end) {
        span.end = end_of_case(self, span.first);
        int count = gather(self, span, figure, numbers + cases);
        if (count > 0)
            numbers[cases] = rk_median(numbers + cases, count);
        cases += count > 0;
    }
    rk_sort_numbers(numbers, cases);
    return cases >= fewest ? rk_median(numbers, cases) : 1;
}

static void judge_case(rk_comparison *self, case_span span, rk_allowance allowance,
                       double *numbers) {
    rk_case_timing of_case = {.series = gather(self, span, z_of, numbers)};
    if (of_case.series == 0)
        return;
    for (int i = 0; i < of_case.series; i++)
        of_case.z += numbers[i] / sqrt(of_case.series);
    of_case.slowdown = rk_median(numbers, gather(self, span, rk_slowdown_of, numbers));
    of_case.speedup = rk_median(numbers, gather(self, span, rk_speedup_of, numbers));
    for (int i = span.first; i < span.end; i++)
        if (counts_for(self, i, span.platform)) {
            rk_judge_timing(&self->series[i].timing, allowance, of_case);
            self->series[i].least_ratio = allowance.least_ratio;
        }
}

// Each backend and device runs at a time of its own, and has its own noise.
static void judge_platform(rk_comparison *self, const rk_stored_cell *platform, double *numbers) {
    rk_allowance allowance =
        rk_allowance_for(typical(self, platform, ratio_of, FEWEST_CASES_FOR_DRIFT, numbers),
                         typical(self, platform, scatter_of, 1, numbers));
    for (case_span span = {.platform = platform}; span.first < self->series_count;
         span.first = span.end) {
        span.end = end_of_case(self, span.first);
        judge_case(self, span, allowance, numbers);
    }
}

// `numbers` has room for the samples of both runs.
static void judge_all(rk_comparison *self, bool of_the_variant, double *numbers) {
    for (int i = 0; i < self->series_count; i++)
        measure_series(self, &self->series[i], of_the_variant, numbers,
                       numbers + self->baseline->sample_count);
    for (int i = 0; i < self->series_count; i++)
        if (counts_for(self, i, NULL) && self->series[i].least_ratio == 0)
            judge_platform(self, first_cell_of(self, i), numbers);
}

// Most of a cell's time is its reference on the CPU, which would hide a slower GPU or network. So
// the variant's own time is judged too, and stands if it has the worse news, or the only news. Not
// on a busy machine, though, where one turn of the scheduler can be many times as long.
static void take_variants_verdict(rk_series *whole, const rk_series *variant) {
    rk_timing_verdict own = whole->timing.verdict;
    if (whole->least_ratio > RK_LEAST_RATIO)
        return;
    if ((variant->timing.verdict == RK_SLOWER && own != RK_SLOWER) ||
        (variant->timing.verdict == RK_FASTER && own == RK_SAME_SPEED))
        *whole = *variant;
}

bool rk_compare_speeds(rk_comparison *comparison) {
    double *numbers = malloc(
        (comparison->baseline->sample_count + comparison->run->sample_count + 1) * sizeof *numbers);
    rk_series *of_variants = malloc((comparison->series_count + 1) * sizeof *of_variants);
    bool has_room = numbers && of_variants;
    if (has_room) {
        judge_all(comparison, true, numbers);
        memcpy(of_variants, comparison->series, comparison->series_count * sizeof *of_variants);
        judge_all(comparison, false, numbers);
        comparison->typical_ratio =
            typical(comparison, NULL, ratio_of, FEWEST_CASES_FOR_DRIFT, numbers);
    }
    for (int i = 0; has_room && i < comparison->series_count; i++) {
        comparison->least_ratio = fmax(comparison->least_ratio, comparison->series[i].least_ratio);
        take_variants_verdict(&comparison->series[i], &of_variants[i]);
        comparison->timings[comparison->series[i].timing.verdict]++;
    }
    free(numbers);
    free(of_variants);
    comparison->counts[RK_GOT_SLOWER] = comparison->regressions[RK_GOT_SLOWER] =
        comparison->timings[RK_SLOWER];
    comparison->counts[RK_GOT_FASTER] = comparison->timings[RK_FASTER];
    return has_room;
}
