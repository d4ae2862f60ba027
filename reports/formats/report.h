// A report: a comparison, and what every format says of it in the same words.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "reports/compare.h"
#include "reports/store/store.h"

typedef enum {
    RK_ALL_IS_WELL,
    RK_NO_WORSE, // than the baseline, but some cells are in trouble
    RK_NOTHING_RAN,
    RK_GONE_WRONG, // a regression; or without a baseline, any trouble
} rk_standing;

enum { RK_MOST_NOTES = 9, RK_SENTENCE_SIZE = 512 };

// Its sentences have nothing in them that came from the database but numbers.
typedef struct {
    rk_store *store; // borrowed
    rk_run run, baseline;
    rk_comparison comparison;

    rk_standing standing;
    char headline[RK_SENTENCE_SIZE], tally[RK_SENTENCE_SIZE];
    char timing[RK_SENTENCE_SIZE]; // empty without a baseline
    char notes[RK_MOST_NOTES][RK_SENTENCE_SIZE];
    int note_count;
    int unchecked;       // cells that passed with no check
    int warned;          // cells for which rk_is_warned holds
    json_t *environment; // [{name, value, baseline}], each value joined over the shards, or null
} rk_report;

enum { RK_NO_BASELINE = 0, RK_PREVIOUS_RUN = -1 };

// False, with the store's problem set. The report must not move. Close it either way.
bool rk_report_open(rk_report *report, rk_store *store, int64_t run_id, int64_t baseline_id);
void rk_report_close(rk_report *report);

// "86 cells: 80 pass, 4 fail, 2 skip".
void rk_describe_tally(const rk_run *run, char sentence[RK_SENTENCE_SIZE]);

// Whether its verdict is shown as a warning, being neither a failure nor a checked, quiet pass.
static inline bool rk_is_warning(const rk_report *report) {
    return report->standing == RK_NO_WORSE ||
           (report->standing == RK_ALL_IS_WELL && report->unchecked + report->warned > 0);
}

// Whether an item of `environment` differs between the two runs.
bool rk_fact_differs(const rk_report *report, const json_t *fact);

// Its "value" or its "baseline" for people: of packages, only those that differ. NULL if memory ran
// out; the caller frees it.
char *rk_fact_side(const json_t *fact, const char *side);
