// A job's events, sorted for the checks: ledgers, observed tensors and exits.
#pragma once

#include "harness/check/alarms.h"
#include "runtime/base/intern.h"
#include "runtime/comm/job.h"
#include "runtime/comm/splits.h"
#include "runtime/tensor/traced.h"
#include "runtime/train/failures/storage.h"

// What the probe knows of a call in a user's job, beyond its ledger entry.
typedef struct {
    rk_label purpose;       // "DDP's broadcast of buffers"; or empty
    char thread[32];        // empty for the main thread
    const char *parameters; // the names that FSDP moves, between spaces; NULL if they are not known
    uint64_t digest;        // of those names, if they must be the same on all sides; or 0
    bool is_from_anyone;    // a receive, whose peer is the rank itself
    bool is_optional;       // a peer may end without making it, as destroy_process_group
    bool is_behind_wait;    // it is queued on a device, behind the call that its rank waits for
} rk_call_notes;

// A wait that does not prove that its rank cannot go on: in a thread, with a limit, or on a future.
typedef struct {
    rk_ticket ticket; // or 0
    char what[32];    // if it has no ticket: "for a future"; or empty
    char location[96];
    bool is_main;
} rk_other_wait;

// Whether `other`, on a peer, is the side that meets `entry` of `rank`, or a later one of its kind.
bool rk_is_side_or_later(const rk_ledger_entry *entry, int rank, const rk_ledger_entry *other);

typedef struct {
    const rk_ledger_entry *entry;
    const rk_call_notes *notes; // or NULL
    int rank, step;
    int index;         // in its rank's ledger
    double start, end; // seconds on the host's clock
    bool ended;
    const rk_splits *splits; // of an all-to-all on the reference runtime; otherwise NULL
} rk_posted;

typedef struct {
    const rk_tensor_event *about;
    const void *values;
    int rank, step;
    int order; // among its rank's observations
} rk_observation;

// The samples that a rank trained on in a step.
typedef struct {
    const int64_t *samples;
    int count, step;
} rk_draw_record;

// A change that a rank made to storage.
typedef struct {
    const rk_storage_event *about;
    const void *bytes;
    int step;
} rk_stored_file;

// The injected fault that struck a job. Its kind is RK_NO_FAULT if none did.
typedef struct {
    rk_fault_kind kind;
    int rank, step, point;
    bool was_missed; // the rank ended first, and `point` is how many of that site it had
} rk_fault_record;

// A model's forward entered or left, or a failure raised or recovered from.
typedef struct {
    rk_event_kind kind;
    int step;
    const char *text; // if entered or failed
    rk_status status; // if left
} rk_moment;

typedef struct {
    RK_ARRAY(rk_posted) ledger;
    RK_ARRAY(rk_moment) moments;
    RK_ARRAY(rk_stored_file) stored;
    RK_ARRAY(const rk_memory_event *) step_ends;
    RK_ARRAY(double) step_times;  // when each ended
    double first_time, last_time; // of its events; 0 if it has none
    const rk_exit_event *exit;    // NULL if the job was cut short before the rank ended
    const rk_exit_event *failure; // NULL unless it failed on its own, not for being left waiting
    int step;                     // the one that it had reached
    const rk_race_event *race;    // its first, or NULL
    int race_step;
    int observed;
    rk_ticket awaited;                // what it last said that it was waiting for; 0 for nothing
    const rk_other_wait *other_waits; // [other_wait_count]
    int other_wait_count;
    bool has_threads; // others than the main one, which may yet post
} rk_rank_record;

typedef struct {
    const rk_group_event *about;
    const int *members;
    int size;
} rk_group_record;

typedef enum {
    RK_RAN_TO_THE_END,
    RK_DIED,                     // with `wait_status`
    RK_VANISHED,                 // its connection closed, and nothing said why
    RK_RAN_OUT_OF_TIME,          // it was busy at the limit of `seconds`
    RK_WAS_STOPPED,              // a signal held it at that limit, with `wait_status`
    RK_GOT_NO_DATA,              // it waited at that limit, for an operation that all had come to
    RK_FELL_SILENT,              // for `seconds`
    RK_LAUNCHER_RAN_OUT_OF_TIME, // before its ranks began, or after they ended
    RK_WAS_LEFT_WAITING,         // it waited at that limit, and the ledgers prove no cause
} rk_ending;

// Why a job was cut short, and by which rank.
typedef struct {
    rk_ending how;
    int rank;
    int wait_status;
    double seconds;
} rk_interruption;

// How an external job, such as PyTorch's, may differ from one on the reference runtime, which has
// none of these traits.
typedef struct {
    // Operations move as soon as they are posted, and not in turn through one queue per rank. The
    // ledgers may also lack their beginnings.
    bool has_no_queue;
    bool may_crash_on_mismatch; // the sides of a collective are not compared before it runs
    bool may_time_out_waiting;  // a hang that the ledgers cannot prove ends as a timeout
    bool has_user_call_sites;   // a ledger entry's location is a line of the user's program
    bool may_observe_nothing;   // a job with no tensor to compare can still be clean
} rk_job_traits;

typedef struct {
    int world_size;
    rk_rank_record *ranks; // [world_size]
    RK_ARRAY(rk_group_record) groups;
    rk_interned group_ids;                 // numbered as `groups`
    RK_ARRAY(rk_observation) observations; // in the order that they were made
    RK_ARRAY(rk_draw_record) draws;
    rk_fault_record fault;
    int first_step; // above 0 if it went on from a checkpoint
    rk_interruption interruption;
    const char *launcher_failure; // how the program that started the ranks failed, or NULL
    rk_job_traits traits;
    const rk_alarms *alarms; // of the checks that only a user's job has; or NULL
} rk_job_record;

// Close the record whether or not this succeeds.
rk_status rk_record_open(rk_job_record *record, int world_size, rk_error *error);
void rk_record_close(rk_job_record *record);

// The record points into the event's body and tail, which must be aligned and must outlive it. An
// event is checked first, since it may come from a process that has gone wrong.
rk_status rk_record_add(rk_job_record *record, const rk_event *event, double time, rk_error *error);

// Never NULL for the group of a ledger entry.
const rk_group_record *rk_record_group(const rk_job_record *record, uint64_t id);

// The head of a rank's queue: the first entry that never ended, or NULL. Without a queue, the one
// that it waits for.
const rk_posted *rk_record_pending(const rk_job_record *record, int rank);

// The entry that has this ticket and has not ended, or NULL.
const rk_posted *rk_record_in_flight(const rk_job_record *record, int rank, rk_ticket ticket);

// Whether an injected fault killed the rank. If it was a process, it has no exit.
bool rk_was_killed(const rk_job_record *record, int rank);

// Whether every rank has exited, and none with a failure.
bool rk_record_ended_well(const rk_job_record *record);

// What the ranks spent. The seconds are means over them, and the rest are totals.
typedef struct {
    bool known; // only if every rank ended
    double compute_seconds, communication_seconds;
    int64_t collectives, messages, bytes;
} rk_job_cost;

rk_job_cost rk_record_cost(const rk_job_record *record);
