// A cell's finding, held against what its case documents.
#pragma once

#include "harness/check/check.h"
#include "harness/plan/plan.h"

typedef enum {
    RK_VERDICT_PASS,
    RK_VERDICT_FAIL,  // it ran, and not as documented
    RK_VERDICT_SKIP,  // the case or the runtime cannot take the cell
    RK_VERDICT_ERROR, // the harness could not run it
    RK_VERDICTS
} rk_verdict;

const char *rk_verdict_name(rk_verdict verdict);

// What a command's verdict rests on. The sets are of rk_command_check.
typedef struct {
    bool is_known;             // once it has run to its end with no finding
    unsigned applied, partial; // the second is within the first
    unsigned lacking;          // that had to apply, and did not
    char gaps[8192];           // "CHECK: reason" for each, with "; " between
    int steps, compared_steps; // that it took, and that were held against the reference
} rk_job_coverage;

typedef struct {
    rk_verdict verdict;
    char reason[RK_MESSAGE_SIZE]; // for any verdict but a pass
    rk_examination examination;
    double seconds;
    rk_job_cost cost; // of the variant alone

    // Of a command. Each is empty if there is nothing to say.
    rk_job_coverage coverage;
    rk_label pytorch;      // the version that it imported
    rk_label left_running; // its processes that had to be killed after it had ended
    char logs[512];        // the folder that has its ranks' output
} rk_outcome;

// RK_NO_FINDING for a fixed variant, and for a faulty one where its bug hides.
rk_finding_kind rk_documented_finding(rk_cell cell);

// Runs the checks, and only then looks at the case.
void rk_judge(rk_cell cell, const rk_evidence *evidence, rk_outcome *outcome);

void rk_set_verdict(rk_outcome *outcome, rk_verdict verdict, const char *format, ...)
    RK_PRINTF(3, 4);
