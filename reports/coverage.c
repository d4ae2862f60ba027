#include "reports/coverage.h"

#include <stdio.h>
#include <string.h>

#include "reports/run.h"

// Past this size, a further sample's reason is kept only for a check that has none yet.
enum { ENOUGH_REASON_BYTES = 8192 };

static size_t length_of(const char *text) {
    return text ? strlen(text) : 0;
}

static bool are_equal(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void append(char *text, const char *separator, rk_substring piece) {
    size_t used = strlen(text);
    char *end = used ? stpcpy(text + used, separator) : text;
    memcpy(end, piece.start, piece.length);
    end[piece.length] = '\0';
}

// With room for both texts and a separator, starting as a copy of `start`.
static char *make_text(rk_run *run, const char *start, const char *other) {
    size_t size = length_of(start) + length_of(other) + sizeof "; ";
    char *text = rk_run_allocate(run, (int64_t)size);
    if (text)
        snprintf(text, size, "%s", start ? start : "");
    return text;
}

static bool join_checks(rk_run *run, rk_coverage *cell, const char *checked) {
    if (!checked || are_equal(cell->checked, checked))
        return true;
    char *always = make_text(run, NULL, checked);
    char *ever = make_text(run, cell->ever_checked, checked);
    if (!always || !ever)
        return false;
    for (rk_substring check; rk_next_check(&checked, &check);) {
        if (!cell->checked || rk_lists_check(cell->checked, check))
            append(always, ",", check);
        if (!rk_lists_check(ever, check))
            append(ever, ",", check);
    }
    cell->checked = always;
    cell->ever_checked = ever;
    return true;
}

static bool join_gaps(rk_run *run, rk_coverage *cell, const char *not_checked) {
    if (!cell->not_checked || are_equal(cell->not_checked, not_checked)) {
        cell->not_checked = not_checked;
        return true;
    }
    bool is_full = strlen(cell->not_checked) > ENOUGH_REASON_BYTES;
    char *joined = NULL;
    const char *rest = not_checked;
    for (rk_gap gap; rk_next_gap(&rest, &gap);) {
        if (is_full ? rk_has_gap_in(cell->not_checked, gap.check)
                    : rk_has_gap(cell->not_checked, gap))
            continue;
        joined = joined ? joined : make_text(run, cell->not_checked, not_checked);
        if (!joined)
            return false;
        int length = (int)(gap.reason.start - gap.check.start) + gap.reason.length;
        append(joined, "; ", (rk_substring){gap.check.start, length});
        cell->not_checked = joined;
    }
    return true;
}

bool rk_join_coverage(rk_run *run, rk_coverage *cell, const rk_coverage *sample) {
    return join_checks(run, cell, sample->checked) && join_gaps(run, cell, sample->not_checked);
}

// 2 for every sample, 1 for some, and 0 for none.
static int frequency_of(const rk_coverage *coverage, rk_substring check) {
    return rk_lists_check(coverage->checked, check) + rk_lists_check(coverage->ever_checked, check);
}

bool rk_check_is_lost(const rk_coverage *before, const rk_coverage *now, rk_substring check) {
    return now->checked && frequency_of(now, check) < frequency_of(before, check);
}

bool rk_check_became_partial(const rk_coverage *before, const rk_coverage *now,
                             rk_substring check) {
    return rk_lists_check(before->checked, check) && !rk_has_gap_in(before->not_checked, check) &&
           rk_lists_check(now->checked, check) && rk_has_gap_in(now->not_checked, check);
}
