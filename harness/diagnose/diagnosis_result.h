// What `rankle diagnose` reports, and the phrases that its checks share.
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

void rk_diagnosis_close(rk_diagnosis *diagnosis);

// Adds a sentence to `unseen`, if there is room.
void rk_diagnosis_note(rk_diagnosis *diagnosis, const char *format, ...) RK_PRINTF(2, 3);

// "group 0 (default)".
rk_label rk_group_label(const rk_snapshot_group *group);
// Says "all_reduce f32[4] at train.py:22 (called from train.py:35)", and adds the location.
void rk_say_entry(rk_finding *finding, const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
// Starts the finding, at this entry's group and number.
void rk_claim_at(rk_finding *finding, const rk_snapshot *snapshot, rk_finding_kind kind,
                 const rk_snapshot_entry *entry);
