// A snapshot: the last operations of each rank of another framework's job, as its dumps and logs
// tell them. Unlike a job's record it may lack ranks and members, and has no limit of RK_MAX_RANKS.
// What entries have in common is kept once, so that millions of them fit.
#pragma once

#include "runtime/base/array.h"
#include "runtime/base/intern.h"
#include "runtime/comm/ledger.h"

enum { RK_MAX_SNAPSHOT_RANKS = 1 << 20 };

typedef struct {
    rk_signature signature; // with no peer but a root, and with no dtype where none was recorded
    int64_t gathered;       // an all_gather's output elements, which uneven parts agree on; or 0
    bool needs_all;         // no member can finish it before all have called it
    bool has_only_count;    // a log gave its elements, and no shape
} rk_snapshot_call;

typedef struct {
    rk_label line, caller; // the user's innermost "file:line", and the next; empty if unknown
    char through[8];       // "DDP", if that made the call for the user
} rk_snapshot_call_site;

typedef enum {
    RK_QUEUED, // or running, where starts are not recorded
    RK_STARTED,
    RK_ISSUED, // called, and its source never tells of an end
    RK_OVER,   // finished, or failed
    RK_FINISHED,
} rk_progress;

typedef struct {
    int64_t sequence; // the framework's own, or 0; a message's is not shared with its peer
    int64_t created;  // nanoseconds on its host's clock
    int group, call, site;
    int part;  // of a collective that is made of several; -1 if earlier parts may be lost
    int peer;  // of a message, as a rank of the world; -1 if unknown
    int batch; // shared by a rank's entries that progress together; 0 for one on its own
    rk_progress progress;
} rk_snapshot_entry;

// How far one rank's collectives in a group have got, by their numbers. -1 is unknown.
typedef struct {
    int group;
    int64_t called; // and none after it
    int64_t finished;
} rk_snapshot_counters;

typedef enum {
    RK_NO_SOURCE,
    RK_FROM_LOG,  // it may be in operations that are not among its entries
    RK_FROM_DUMP, // all its open operations are among them
} rk_rank_source;

typedef struct {
    RK_ARRAY(rk_snapshot_entry) entries; // in the order of their calls
    RK_ARRAY(rk_snapshot_counters) counters;
    rk_rank_source source;
    bool wrapped;             // its earliest entries are lost
    bool has_only_open;       // and so are all that have finished; it counts as wrapped too
    bool has_secondary_error; // it logged a timeout, a lost connection or the like
    bool stands_for_others;   // Ray has folded their timeouts into its line
} rk_snapshot_rank;

#define RK_UNNAMED_GROUP "?"

typedef struct {
    char name[RK_GROUP_NAME_SIZE];
    char purpose[RK_GROUP_NAME_SIZE]; // its maker's description, such as "mesh_tp"; may be empty
    RK_ARRAY(int) members;
    int folded;          // timeouts in it whose lines Ray has left out
    int64_t op_id_lag;   // in dumps: a collective's number less its op_id
    bool is_default;     // or any other group of the whole job that a log names
    bool is_inferred;    // `members` are only those that were seen to use it
    bool is_ordered;     // operations wait their turn on a stream, and messages are recorded
    bool has_messages;   // now or earlier
    bool is_misnumbered; // batches of messages took numbers from its collectives
} rk_snapshot_group;

// An exception or a death that is the rank's own, and no consequence of another rank's.
typedef struct {
    int rank;         // -1 if the log does not say
    rk_label process; // what else it says of who failed, such as "process 833"; may be empty
    bool is_crash;
    rk_label location;              // "file:line", or empty
    char what[RK_MESSAGE_SIZE / 2]; // "raised ValueError: ...", "was killed by SIGKILL"
} rk_snapshot_failure;

typedef struct {
    char text[RK_MESSAGE_SIZE];
} rk_sentence;

typedef RK_ARRAY(rk_sentence) rk_sentences;

// Leaves the sentence out if it is there already, if memory has run out, or if there are more than
// anybody would read.
void rk_add_sentence(rk_sentences *sentences, const char *format, ...) RK_PRINTF(2, 3);

// The oldest PyTorch that writes as the logs do.
typedef enum {
    RK_ANY_TORCH,
    RK_TORCH_1,   // up to 2.1: no global ranks
    RK_TORCH_2_2, // global ranks, and a Flight Recorder that is off
    RK_TORCH_2_6, // the stack of the failed collective
} rk_torch_era;

typedef struct {
    RK_ARRAY(rk_snapshot_rank) ranks; // the whole world, as far as it is known
    RK_ARRAY(rk_snapshot_group) groups;
    RK_ARRAY(rk_snapshot_failure) failures; // the earliest first, and one per rank at most
    rk_interned calls, sites;
    rk_sentences unseen; // what a reader could not make out
    // The first error that by its nature follows from something else; `what` is empty if none.
    rk_snapshot_failure secondary_error;
    rk_torch_era era;
    bool has_dumps, has_logs;
    bool has_stopped;        // counters that were read twice have not moved
    bool has_ranks_behind;   // in counters that may have been moving
    bool has_timed_out;      // so the job is known to have hung
    bool has_stuck_watchdog; // which, unlike a timeout, is no sign of waiting for another rank
    bool has_group_ranks;    // its ranks are numbered within a group that may not be the world
} rk_snapshot;

rk_snapshot rk_empty_snapshot(void);
void rk_snapshot_close(rk_snapshot *snapshot);

// Adds ranks without a source until there are `size`. False if memory ran out.
bool rk_widen_world(rk_snapshot *snapshot, int size);

const rk_snapshot_call *rk_call_of(const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
const rk_snapshot_call_site *rk_call_site_of(const rk_snapshot *snapshot,
                                             const rk_snapshot_entry *entry);
bool rk_is_message(const rk_snapshot *snapshot, const rk_snapshot_entry *entry);

// Messages are paired by their order, which takes all of both ranks' entries. `peer` may be -1.
bool rk_can_pair_messages(const rk_snapshot *snapshot, int rank, int peer);
