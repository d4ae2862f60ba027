// Sorts the probes' connections into worlds and ranks.
//
// When Rankle starts the ranks there is one world, and each probe knows which rank it is under. A
// launcher may start several worlds, in turn or side by side, and each probe says what it has
// joined.
#pragma once

#include "harness/check/finding.h"
#include "harness/pytorch/exec/channel.h"
#include "harness/pytorch/exec/job_log.h"

enum { RK_PROBE_PROTOCOL = 2 };

typedef struct {
    rk_job_log log;
    rk_label key; // that its ranks have in common

    // Kept by whoever watches it.
    rk_finding_kind found; // by the last examination
    double found_at;       // when that was first seen
    double failed_at;      // when a rank first failed, or 0
} rk_world;

typedef struct {
    const pid_t *started; // the process of each rank, if Rankle has started them; otherwise NULL
    unsigned checks_off;
    rk_observer observer;
    RK_ARRAY(rk_world) list;

    // What processes have sent that are no rank, or none yet.
    rk_gaps gaps;
    unsigned lost_checks;
    rk_excerpt exception; // the first of the latest few; or empty
    double exception_at;
    // Although Rankle has started the ranks, the command starts ranks of its own; or just one.
    bool has_own_launcher, has_own_rank;
} rk_worlds;

rk_status rk_worlds_add(rk_worlds *worlds, int size, const char *key, rk_error *error);
void rk_worlds_close(rk_worlds *worlds);

// For rk_channel_read, with the worlds as its user.
rk_on_message rk_worlds_receive;

// Moves out the log of this world, with the gaps of the others and of no world added.
rk_job_log rk_worlds_take_log(rk_worlds *worlds, rk_world *world);
