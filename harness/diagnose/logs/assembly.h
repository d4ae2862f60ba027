// A log on its way into a snapshot: which global rank wrote what, and how ranks are numbered.
#pragma once

#include "harness/diagnose/logs/log_evidence.h"

typedef enum { RK_UNNUMBERED, RK_GLOBAL_RANKS, RK_GROUP_RANKS } rk_numbering;

typedef struct {
    const rk_log_evidence *log;
    rk_snapshot *snapshot;
    int world; // the least that it can be
    bool is_world_stated;
    bool has_global_ranks;  // some line gives one
    bool trusts_group_rank; // the watchdog's "[Rank 3]" is taken to be global
    bool tasks_are_ranks;
    rk_numbering numbering;
} rk_assembly;

// False if memory ran out.
bool rk_assembly_open(rk_assembly *assembly, const rk_log_evidence *log, rk_snapshot *snapshot);

// -1 if the logs do not tell.
int rk_global_rank(const rk_assembly *assembly, rk_log_origin origin);
int rk_reporting_rank(const rk_assembly *assembly, const rk_watchdog_report *report);

// The size of the group, if the operation's sizes show it; or 0.
int rk_gathered_from(const rk_watchdog_report *report);

// A snapshot numbers its ranks in one way, and the first evidence decides which. False if evidence
// that is numbered like this must be left out, which a note then says.
bool rk_number_ranks(rk_assembly *assembly, rk_numbering numbering, const char *evidence);

// Makes the rank part of the snapshot. NULL if memory ran out.
rk_snapshot_rank *rk_logged_rank(rk_assembly *assembly, int rank);

// A call of this many elements, or of an unknown size if that is negative. Its padding is zero.
void rk_make_call(rk_snapshot_call *call, const char *op, int64_t count);

// Gives the entry its call, and no site if it has -1. False if memory ran out.
bool rk_add_logged_entry(rk_assembly *assembly, int rank, rk_snapshot_entry entry,
                         const rk_snapshot_call *call);

#define RK_NOTE_UNSEEN(assembly, ...) rk_add_sentence(&(assembly)->snapshot->unseen, __VA_ARGS__)
