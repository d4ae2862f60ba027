// What the checks have worked out about one rank of a snapshot.
#pragma once

#include "harness/diagnose/snapshot.h"

typedef enum {
    RK_UNSEEN,
    RK_OUTDATED, // others have finished something with it that its dump does not have yet
    RK_UNTOLD,   // nothing says whether it is in an operation
    RK_IDLE,     // in nothing that is recorded
    RK_OPEN,     // only in operations that lack nobody
    RK_WAITING,
    RK_STOPPED, // its GPU does not get through an operation that nothing holds up
    RK_FAILED,
} rk_rank_state;

typedef enum {
    RK_NOT_SUSPECTED,
    RK_FOR_FAILURE,
    RK_FOR_ODD_CALL,
    RK_FOR_STOPPED_GPU,
    RK_FOR_ABSENCE,
    RK_FOR_EXTRA_CALL,
    RK_FOR_CYCLE,
    RK_FOR_MISSING_DUMP,
} rk_suspicion;

typedef struct {
    rk_rank_state state;
    const rk_snapshot_entry *head; // its first entry that is not over, or NULL
    // If waiting, the operation that leads soonest to the end of a chain. If stopped, the first
    // that it should have got through.
    const rk_snapshot_entry *in;
    int64_t lag; // if stopped: the collectives of that group that another member has finished more
    const rk_snapshot_failure *failure;

    const rk_snapshot_entry *mismatched; // its side of its first mismatch, or NULL
    bool was_with_majority;

    rk_suspicion suspicion;
    const rk_snapshot_entry *evidence; // for an absence, another rank's; NULL for a failure

    int wait;     // if waiting: the number of `in` among the chains' waits
    int distance; // waits from the end of its chain
    bool waits_for_suspects;
} rk_rank_facts;

// The first reason stands.
static inline void rk_suspect(rk_rank_facts *facts, rk_suspicion suspicion,
                              const rk_snapshot_entry *evidence) {
    if (facts->suspicion == RK_NOT_SUSPECTED) {
        facts->suspicion = suspicion;
        facts->evidence = evidence;
    }
}
