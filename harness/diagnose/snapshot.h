// A snapshot: the last operations of each rank of another framework's job, taken rank by rank.
// Unlike a job's record it may lack ranks and members, and has no limit of RK_MAX_RANKS. What
// entries have in common is kept once, so that millions of them fit.
#pragma once

#include "runtime/base/array.h"
#include "runtime/base/intern.h"
#include "runtime/comm/ledger.h"

enum { RK_MAX_SNAPSHOT_RANKS = 1 << 20 };

typedef struct {
    rk_signature signature; // with no peer, and with no dtype where none was recorded
    int64_t gathered;       // an all_gather's output elements, which uneven parts agree on; or 0
    bool needs_all;         // no member can finish it before all have called it
} rk_snapshot_call;

typedef struct {
    rk_label line, caller; // the user's innermost "file:line", and the next; empty if unknown
    char through[8];       // "DDP", if that made the call for the user
} rk_snapshot_call_site;

typedef enum {
    RK_QUEUED, // or running, where starts are not recorded
    RK_STARTED,
    RK_OVER, // finished, or failed
    RK_FINISHED,
} rk_progress;

typedef struct {
    int64_t sequence; // the framework's own; a message's is not shared with its peer
    int64_t created;  // nanoseconds on its host's clock
    int group, call, site;
    int part;  // of a collective that is made of several; -1 if earlier parts may be lost
    int peer;  // of a message, as a rank of the world; -1 if unknown
    int batch; // shared by a rank's entries that progress together; 0 for one on its own
    rk_progress progress;
} rk_snapshot_entry;

typedef struct {
    RK_ARRAY(rk_snapshot_entry) entries;
    bool present;
    bool wrapped; // its earliest entries are lost
} rk_snapshot_rank;

typedef struct {
    char name[RK_GROUP_NAME_SIZE];
    char purpose[RK_GROUP_NAME_SIZE]; // its maker's description, such as "mesh_tp"; may be empty
    RK_ARRAY(int) members;
    bool is_default;
    bool is_inferred;    // `members` are only those that were seen to use it
    bool is_ordered;     // operations wait their turn on a stream, and messages are recorded
    bool is_misnumbered; // batches of messages took numbers from its collectives
} rk_snapshot_group;

typedef struct {
    RK_ARRAY(rk_snapshot_rank) ranks; // the whole world, as far as it is known
    RK_ARRAY(rk_snapshot_group) groups;
    rk_interned calls, sites;
} rk_snapshot;

rk_snapshot rk_empty_snapshot(void);
void rk_snapshot_close(rk_snapshot *snapshot);

const rk_snapshot_call *rk_call_of(const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
const rk_snapshot_call_site *rk_call_site_of(const rk_snapshot *snapshot,
                                             const rk_snapshot_entry *entry);
bool rk_is_message(const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
