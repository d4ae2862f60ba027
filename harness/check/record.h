// A job's events, sorted for the checks: ledgers, observed tensors and exits.
#pragma once

#include "runtime/comm/job.h"
#include "runtime/tensor/observe.h"

typedef struct {
    const rk_ledger_entry *entry;
    int rank, step;
    int index;         // in its rank's ledger
    double start, end; // seconds on the host's clock
    bool ended;
} rk_posted;

typedef struct {
    const rk_tensor_event *about;
    const void *values;
    int rank, step;
    int order; // among its rank's observations
} rk_observation;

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
    RK_ARRAY(const rk_memory_event *) step_ends;
    const rk_exit_event *exit; // NULL if the job was cut short before the rank ended
    int step;                  // the one that it had reached
    int observed;
} rk_rank_record;

typedef struct {
    const rk_group_event *about;
    const int *members;
    int size;
} rk_group_record;

// How the process that ran the job ended, if it did not simply finish.
typedef struct {
    enum { RK_RAN_TO_THE_END, RK_DIED, RK_RAN_OUT_OF_TIME } how;
    int rank;        // the one that was running
    int wait_status; // if it died
    double seconds;  // the limit, if time ran out
} rk_interruption;

typedef struct {
    int world_size;
    rk_rank_record *ranks; // [world_size]
    RK_ARRAY(rk_group_record) groups;
    RK_ARRAY(rk_observation) observations; // in the order that they were made
    rk_interruption interruption;
} rk_job_record;

// Close the record whether or not this succeeds.
rk_status rk_record_open(rk_job_record *record, int world_size, rk_error *error);
void rk_record_close(rk_job_record *record);

// The record points into the event's body and tail, which must be aligned and must outlive it. An
// event is checked first, since it may come from a process that has gone wrong.
rk_status rk_record_add(rk_job_record *record, const rk_event *event, double time, rk_error *error);

// Never NULL for the group of a ledger entry.
const rk_group_record *rk_record_group(const rk_job_record *record, uint64_t id);

// The head of a rank's queue: the first entry that never ended, or NULL.
const rk_posted *rk_record_pending(const rk_job_record *record, int rank);

// -1, 0 or 1, for sorting what a record holds.
#define RK_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
