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
rk_allowance rk_allowance_for(double typical_ratio, double typical_scatter) {
    double least = fmax(RK_LEAST_RATIO, pow(typical_scatter, SCATTERS));
    return (rk_allowance){typical_ratio < least && typical_ratio > 1 / least ? typical_ratio : 1,
                          least};
}

// Noise only ever adds time, so the fastest samples must have moved as well as the medians.
static bool is_large(double median_ratio, double best_ratio, double least) {
    return fmin(median_ratio, best_ratio) >= fmax(least, LEAST_PLAIN_RATIO);
}

void rk_judge_timing(rk_timing *timing, rk_allowance allowance, double z_of_case) {
    if (timing->verdict != RK_SAME_SPEED || fabs(timing->after - timing->before) < LEAST_SECONDS)
        return;
    double ratio = timing->after / timing->before;
    if (is_large(ratio, timing->best_ratio, allowance.least_ratio * allowance.drift))
        timing->verdict = fmax(timing->z, z_of_case) >= SIGNIFICANT_Z ? RK_SLOWER : RK_INCONCLUSIVE;
    else if (is_large(1 / ratio, 1 / timing->best_ratio, allowance.least_ratio / allowance.drift))
        timing->verdict =
            fmin(timing->z, z_of_case) <= -SIGNIFICANT_Z ? RK_FASTER : RK_INCONCLUSIVE;
}

bool rk_on_like_hardware(const rk_run *run_a, const rk_stored_cell *a, const rk_run *run_b,
                         const rk_stored_cell *b) {
    static const char *const facts[] = {"processor", "cores", "jobs", "gpu", "gpu_count"};
    enum { OF_THE_HOST = 3, ALL = sizeof facts / sizeof facts[0] };
    for (int i = 0; i < (strcmp(a->device, "cpu") == 0 ? OF_THE_HOST : ALL); i++)
        if (strcmp(rk_run_fact(run_a, a->shard, facts[i]),
                   rk_run_fact(run_b, b->shard, facts[i])) != 0)
            return false;
    return true;
}
