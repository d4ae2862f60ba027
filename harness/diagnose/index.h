// A snapshot, indexed for the parts of its diagnosis.
#pragma once

#include "harness/diagnose/diagnosis.h"

// One rank's collectives in a group, or its messages to or from one peer.
typedef struct {
    const rk_snapshot_entry *last;
    const rk_snapshot_entry *open; // the first that is not over, or NULL
    int count, open_index;
} rk_lane;

typedef struct {
    const rk_snapshot *snapshot;
    rk_diagnosis *diagnosis;
    rk_interned lane_keys;
    RK_ARRAY(rk_lane) lanes;
    int64_t *reached; // [groups] a collective that every member must have called, or 0
    int *ranks;       // [world] scratch, for a list of them
} rk_survey;

// The lane of a rank's own entry, and the one that meets it on another rank. NULL if it is empty.
rk_lane *rk_own_lane(const rk_survey *survey, int rank, const rk_snapshot_entry *entry);
const rk_lane *rk_facing_lane(const rk_survey *survey, int rank, const rk_snapshot_entry *entry,
                              int other);
const rk_lane *rk_collective_lane(const rk_survey *survey, int rank, int group);

// False if memory ran out. Close it either way.
bool rk_survey_open(rk_survey *survey, const rk_snapshot *snapshot, rk_diagnosis *diagnosis);
void rk_survey_close(rk_survey *survey);

void rk_survey_note(rk_survey *survey, const char *format, ...) RK_PRINTF(2, 3);

// "group 0 (default)".
rk_label rk_group_label(const rk_snapshot_group *group);
// Says "all_reduce f32[4] at train.py:22 (called from train.py:35)", and adds the location.
void rk_say_entry(rk_survey *survey, const rk_snapshot_entry *entry);
// Starts the finding, at this entry's group and number.
void rk_claim_at(rk_survey *survey, rk_finding_kind kind, const rk_snapshot_entry *entry);
void rk_sort_ranks(int *ranks, int count);

// Each is false if memory ran out.
bool rk_find_disagreement(rk_survey *survey);
bool rk_find_hang(rk_survey *survey);
