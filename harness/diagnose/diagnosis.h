// Judges a snapshot. The checks of a job's record need every rank, every member and one moment, and
// a snapshot promises none of them; what two sides must agree on is the same for both.
#pragma once

#include "harness/check/finding.h"
#include "harness/diagnose/snapshot.h"

enum { RK_MAX_NOTES = 16 };

typedef struct {
    rk_finding finding;    // of more than RK_MAX_FINDING_RANKS ranks, it lists some of each side
    RK_ARRAY(int) missing; // the ranks that left no dump
    char unseen[RK_MAX_NOTES][RK_MESSAGE_SIZE]; // what the snapshot could not show, in sentences
    int unseen_count;
} rk_diagnosis;

// Close the diagnosis whether or not this succeeds.
rk_status rk_diagnose(const rk_snapshot *snapshot, rk_diagnosis *diagnosis, rk_error *error);
void rk_diagnosis_close(rk_diagnosis *diagnosis);
