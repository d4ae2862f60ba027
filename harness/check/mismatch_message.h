// The wording of a collective mismatch, for the checks of a job's record and of a snapshot.
#pragma once

#include "harness/check/finding.h"

// One rank's side of a matched collective, or of a send and its receive.
typedef struct {
    const void *entry; // of the caller's own type
    int rank;
} rk_side;

typedef struct {
    bool is_collective;
    const char *noun;     // in place of "collective" or "message"; or NULL
    const char *group;    // "group world"
    const char *conflict; // "size"
    rk_side *sides;       // [count] by rank; describing the mismatch overwrites them
    int count;
    bool lists_others; // the finding also lists the ranks whose calls are not named

    bool (*differ)(const void *user, const void *entry, const void *other);
    // Adds the call to the finding's message: "all_reduce f32[4] at train.py:22".
    void (*say_call)(rk_finding *finding, const void *user, const void *entry);
    const void *user;
} rk_mismatch;

enum { RK_MAX_NAMED_CALLS = 4 };

// The different calls that a message names.
typedef struct {
    const void *entries[RK_MAX_NAMED_CALLS]; // the lowest rank's of each
    int count;
    int lone_rank; // the last that was alone in making its call, or -1
    int others;    // sides that made none of these calls
} rk_named_calls;

// Writes the message and the ranks of a finding that has its `sequence`. A majority proves nothing,
// so each different call is named with the ranks that made it.
rk_named_calls rk_describe_mismatch(rk_finding *finding, const rk_mismatch *mismatch);
