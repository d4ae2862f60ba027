// Whether a series has got slower or faster. docs/reports.md gives the rules and their reasons.
#pragma once

#include "reports/run.h"

enum { RK_FEWEST_SAMPLES = 5 };

#define RK_LEAST_RATIO 1.5

typedef enum {
    RK_NOT_TIMED, // it did not pass in both runs, or ran on stand-ins
    RK_UNLIKE_HARDWARE,
    RK_TOO_FEW_SAMPLES,
    RK_SAME_SPEED,
    RK_INCONCLUSIVE, // the effect is large, but the test does not bear it out
    RK_SLOWER,
    RK_FASTER,
    RK_TIMING_VERDICTS
} rk_timing_verdict;

typedef struct {
    rk_timing_verdict verdict;
    bool is_of_the_variant; // and not of the whole cell
    int samples_before, samples_after;
    double before, after; // medians
    double best_ratio;    // of the fastest samples, after over before
    double scatter;       // the upper quartile over the lower, in the run where that is more
    double z;             // Mann and Whitney's statistic, in standard deviations; above 0 is slower
} rk_timing;

// The samples are ascending. With enough of them the verdict is RK_SAME_SPEED, until it is judged.
rk_timing rk_measure_timing(const double *before, int samples_before, const double *after,
                            int samples_after);

// What the machine does to timings by itself.
typedef struct {
    double drift;       // the part of a ratio that is put down to it
    double least_ratio; // beyond that, which its noise cannot explain
    double scatter;     // of the typical series
} rk_allowance;

// From the ratio and the scatter of the typical series.
rk_allowance rk_allowance_for(double typical_ratio, double typical_scatter);

// What all the series of a case say together, which may bear out one that cannot speak for itself.
typedef struct {
    int series;
    double z;                 // theirs, joined by Stouffer's rule
    double slowdown, speedup; // the medians of theirs
} rk_case_timing;

// Noise only ever adds time, so each is the lesser of what the medians and the fastest samples say.
double rk_slowdown_of(const rk_timing *timing);
double rk_speedup_of(const rk_timing *timing);

void rk_judge_timing(rk_timing *timing, rk_allowance allowance, rk_case_timing of_case);

// Whether two cells of one series ran on the same kind of machine, as busy by our own doing.
bool rk_on_like_hardware(const rk_run *run_a, const rk_stored_cell *a, const rk_run *run_b,
                         const rk_stored_cell *b);
