#include "reports/timing.h"

#include <math.h>
#include <string.h>

#define SIGNIFICANT_Z 2.326 // one-sided, at 1%
#define SCATTERS 3          // the least effect is at least the scatter to this power
#define LEAST_PLAIN_RATIO 1.25
#define LEAST_SECONDS 0.001

// The pairs in which `after` is the slower, with a tie as half of one.
static double count_slower_pairs(const double *before, int samples_before, const double *after,
                                 int samples_after) {
    double pairs = 0;
    for (int i = 0, below = 0, up_to = 0; i < samples_after; i++) {
        while (below < samples_before && before[below] < after[i])
            below++;
        while (up_to < samples_before && before[up_to] <= after[i])
            up_to++;
        pairs += (below + up_to) / 2.0;
    }
    return pairs;
}

static double scatter_of(const double *ascending, int count) {
    return ascending[count - 1 - count / 4] / ascending[count / 4];
}

rk_timing rk_measure_timing(const double *before, int samples_before, const double *after,
                            int samples_after) {
    rk_timing timing = {
        .verdict = RK_TOO_FEW_SAMPLES,
        .samples_before = samples_before,
        .samples_after = samples_after,
        .before = rk_median(before, samples_before),
        .after = rk_median(after, samples_after),
    };
    if (!(before[0] > 0 && after[0] > 0))
        timing.verdict = RK_NOT_TIMED;
    if (timing.verdict == RK_NOT_TIMED || samples_before < RK_FEWEST_SAMPLES ||
        samples_after < RK_FEWEST_SAMPLES)
        return timing;
    double pairs = (double)samples_before * samples_after;
    double excess = count_slower_pairs(before, samples_before, after, samples_after) - pairs / 2;
    timing.verdict = RK_SAME_SPEED;
    timing.best_ratio = after[0] / before[0];
    timing.scatter = fmax(scatter_of(before, samples_before), scatter_of(after, samples_after));
    timing.z = copysign(fmax(fabs(excess) - 0.5, 0), excess) /
               sqrt(pairs * (samples_before + samples_after + 1.0) / 12);
    return timing;
}

// If everything has changed by the least effect, then that is the news.
// The noise of a median over several series shrinks with the root of their number.
static double least_ratio_over(int series, double scatter) {
    return fmax(RK_LEAST_RATIO, pow(scatter, SCATTERS / sqrt(series)));
}

rk_allowance rk_allowance_for(double typical_ratio, double typical_scatter) {
    double least = least_ratio_over(1, typical_scatter);
    return (rk_allowance){typical_ratio < least && typical_ratio > 1 / least ? typical_ratio : 1,
                          least, typical_scatter};
}

double rk_slowdown_of(const rk_timing *timing) {
    return fmin(timing->after / timing->before, timing->best_ratio);
}

double rk_speedup_of(const rk_timing *timing) {
    return fmin(timing->before / timing->after, 1 / timing->best_ratio);
}

// A series and its case, as seen in one direction: above 1, or 0, is a move that way.
typedef struct {
    double ratio, z, case_ratio, case_z, drift;
} movement;

static bool exceeds(double ratio, double least, double drift) {
    return ratio >= fmax(least * drift, LEAST_PLAIN_RATIO);
}

static rk_timing_verdict judge_movement(movement move, rk_allowance allowance, int series,
                                        rk_timing_verdict if_so) {
    bool case_has_moved =
        move.case_z >= SIGNIFICANT_Z &&
        exceeds(move.case_ratio, least_ratio_over(series, allowance.scatter), move.drift);
    if (!exceeds(move.ratio, case_has_moved ? RK_LEAST_RATIO : allowance.least_ratio, move.drift))
        return RK_SAME_SPEED;
    return fmax(move.z, move.case_z) >= SIGNIFICANT_Z ? if_so : RK_INCONCLUSIVE;
}

void rk_judge_timing(rk_timing *timing, rk_allowance allowance, rk_case_timing of_case) {
    if (timing->verdict != RK_SAME_SPEED || fabs(timing->after - timing->before) < LEAST_SECONDS)
        return;
    movement up = {rk_slowdown_of(timing), timing->z, of_case.slowdown, of_case.z, allowance.drift};
    movement down = {rk_speedup_of(timing), -timing->z, of_case.speedup, -of_case.z,
                     1 / allowance.drift};
    timing->verdict = timing->after > timing->before
                          ? judge_movement(up, allowance, of_case.series, RK_SLOWER)
                          : judge_movement(down, allowance, of_case.series, RK_FASTER);
}

bool rk_on_like_hardware(const rk_run *run_a, const rk_stored_cell *a, const rk_run *run_b,
                         const rk_stored_cell *b) {
    static const char *const facts[] = {"processor", "cores", "jobs", "gpu", "gpu_count"};
    enum { OF_THE_HOST = 3, ALL = sizeof facts / sizeof facts[0] };
    for (int i = 0; i < (strcmp(a->device, "cpu") == 0 ? OF_THE_HOST : ALL); i++)
        if (strcmp(rk_run_fact(run_a, a->shard, facts[i]),
                   rk_run_fact(run_b, b->shard, facts[i])) != 0)
            return false;
    return a->shared_gpus == b->shared_gpus;
}
