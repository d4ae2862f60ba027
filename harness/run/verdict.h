// A cell's finding, held against what its case documents.
#pragma once

#include "harness/launch/runner.h"

typedef enum {
    RK_VERDICT_PASS,
    RK_VERDICT_FAIL,  // it ran, and not as documented
    RK_VERDICT_SKIP,  // the case or the runtime cannot take the cell
    RK_VERDICT_ERROR, // the harness could not run it
    RK_VERDICTS
} rk_verdict;

const char *rk_verdict_name(rk_verdict verdict);

typedef struct {
    rk_verdict verdict;
    char reason[RK_MESSAGE_SIZE]; // for any verdict but a pass
    rk_examination examination;
    double seconds;
    rk_job_cost cost; // of the variant alone

    rk_command_facts command;
    rk_warnings warnings; // of a command; they last as long as its evidence
    unsigned lacking;     // the checks that had to apply to a command, and did not
} rk_outcome;

// RK_NO_FINDING for a fixed variant, and for a faulty one where its bug hides.
rk_finding_kind rk_documented_finding(rk_cell cell);

// The same for the warning that a command case expects.
rk_finding_kind rk_documented_warning(rk_cell cell);

// Runs the checks, and only then looks at the case.
void rk_judge(rk_cell cell, const rk_evidence *evidence, rk_outcome *outcome);

// The same for all that a runner has handed back. Every verdict is made here.
void rk_judge_run(const rk_cell_run *run, bool fails_on_skip, rk_outcome *outcome);

void rk_set_verdict(rk_outcome *outcome, rk_verdict verdict, const char *format, ...)
    RK_PRINTF(3, 4);
