// A run against its baseline, cell by cell.
#pragma once

#include "reports/timing.h"

// In the order in which they are reported.
typedef enum {
    RK_NEWLY_FAILING,
    RK_FAILING, // without a baseline
    RK_FLAKY,
    RK_CHANGED_FINDING,
    RK_NEWLY_UNCHECKED,
    RK_NEWLY_SKIPPED,
    RK_MISSING,
    RK_GOT_SLOWER, // like RK_GOT_FASTER, it is reported on one entry for its whole series
    RK_STILL_FAILING,
    RK_NEWLY_PARTIAL,
    RK_NEW_WARNINGS, // like RK_GONE_WARNINGS, it is reported beside the entry's own change
    RK_NEWLY_FIXED,
    RK_GONE_WARNINGS,
    RK_GOT_FASTER,
    RK_ADDED,
    RK_UNCHANGED,
} rk_change;

typedef struct {
    const rk_stored_cell *now, *before; // either may be NULL
    rk_change change;                   // of the outcome, and never of the speed or the warnings
    bool is_regression;
    bool has_new_warnings, has_gone_warnings; // by kind
    int series;
} rk_entry;

typedef struct {
    int first, count; // entries
    int timed;        // the first of them whose samples were taken
    rk_timing timing;
    double least_ratio; // that could have been reported; 0 without a verdict
} rk_series;

typedef struct {
    const rk_run *run, *baseline; // borrowed; the second may be NULL
    rk_entry *entries;            // in the cells' order
    rk_series *series;
    int entry_count, series_count;
    int counts[RK_UNCHANGED + 1],
        regressions[RK_UNCHANGED + 1]; // of entries, or for speed of series
    int timings[RK_TIMING_VERDICTS];
    double typical_ratio; // of the judged series' medians; 1 if there are too few cases to tell
    double least_ratio;   // the largest of any series
} rk_comparison;

// Compares outcomes; rk_compare_speeds adds the timings. False if memory ran out. Close it either
// way.
bool rk_compare_runs(rk_comparison *comparison, const rk_run *run, const rk_run *baseline);
void rk_comparison_close(rk_comparison *comparison);

static inline const rk_stored_cell *rk_cell_of(const rk_entry *entry) {
    return entry->now ? entry->now : entry->before;
}

// Whether the entry is reported under this heading.
bool rk_is_reported_as(const rk_comparison *comparison, int entry, rk_change change);

// Gives the checks that make an entry RK_NEWLY_UNCHECKED or RK_NEWLY_PARTIAL, one at a time. Start
// `*list` as the baseline cell's `ever_checked`.
bool rk_next_changed_check(const rk_entry *entry, const char **list, rk_substring *check);

static inline bool rk_is_change_of_checks(rk_change change) {
    return change == RK_NEWLY_UNCHECKED || change == RK_NEWLY_PARTIAL;
}

// One change for the entry: that of its series' speed or of its warnings, if that matters more.
rk_change rk_foremost_change(const rk_comparison *comparison, int entry);

const char *rk_change_name(rk_change change);  // "newly_failing"
const char *rk_change_title(rk_change change); // "Newly failing"
