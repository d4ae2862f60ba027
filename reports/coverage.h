// Which checks a command's cell rests on, over all its samples.
#pragma once

#include "reports/checks.h"

// All are NULL for a cell that is no command, had a finding, or did not run.
typedef struct {
    const char *checked;      // the checks that applied in every sample, as in rk_result
    const char *ever_checked; // those that applied in any
    const char *not_checked;  // the samples' distinct parts
} rk_coverage;

static inline bool rk_no_check_applied(const char *checked) {
    return checked && !checked[0];
}

// Takes in another sample. New texts belong to the run. False if memory ran out.
struct rk_run;
bool rk_join_coverage(struct rk_run *run, rk_coverage *cell, const rk_coverage *sample);

// A check is lost if it applied in every sample and now does not, or in some and now in none.
bool rk_check_is_lost(const rk_coverage *before, const rk_coverage *now, rk_substring check);

// It applied to the whole job, and now to a part.
bool rk_check_became_partial(const rk_coverage *before, const rk_coverage *now, rk_substring check);
