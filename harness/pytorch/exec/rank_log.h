// What one rank's probe has sent, and how the rank ended. Of a long run it keeps only the latest.
#pragma once

#include <jansson.h>

#include "harness/check/job_record.h"
#include "harness/pytorch/exec/output_excerpt.h"

typedef struct {
    rk_group_event about;
    int *members; // owned
    int size;
} rk_logged_group;

typedef struct {
    rk_ledger_entry entry; // its batch is the probe's ticket
    rk_call_notes notes;   // only the latest calls keep their parameters
    int step;
    bool is_awaited_too; // with the call that its rank waits for, in one batch
    double start, end;   // the second is 0 until it has ended
} rk_logged_entry;

enum { RK_MOST_OTHER_WAITS = 4, RK_CALLS_WITH_PARAMETERS = 64 };

// Zeroed, nothing has been sent.
typedef struct {
    rk_label pytorch; // its version; empty until a probe speaks
    int step, worlds;
    double first_step_at, last_step_at;
    // Of the rank's earlier programs, whose evidence stays.
    rk_ticket earlier_tickets;
    int earlier_trainings;
    bool is_training; // whether this program has taken a step

    RK_ARRAY(rk_logged_group) groups;
    RK_ARRAY(rk_logged_entry) ledger;           // by ticket
    char *parameters[RK_CALLS_WITH_PARAMETERS]; // owned; by ticket, modulo their number
    rk_ticket awaited;
    bool has_marks; // whether any entry `is_awaited_too` or `is_behind_wait`
    rk_other_wait other_waits[RK_MOST_OTHER_WAITS];
    int other_wait_count;
    bool has_threads;
    rk_ticket failed_wait; // the last one that raised
    bool has_communicated; // beyond making its groups

    bool is_connected;
    bool is_paused; // between two steps, as we asked
    bool has_exited;
    rk_exit_event exit;   // its status is RK_OK unless it failed
    rk_ticket cut_off_in; // if it failed only for losing a peer

    // All that tells how a launcher's rank ended, since it is not our child.
    double disconnected_at;
    bool has_run_exit_handlers;
    rk_excerpt exit_code; // that it gave to sys.exit: a number or a message; empty for success
} rk_rank_log;

void rk_rank_log_close(rk_rank_log *log);

// A rank may be a script that runs several programs in turn. Each numbers its tickets from 1,
// and has replicas of its own.
void rk_rank_log_begin_program(rk_rank_log *log, const char *pytorch);

// False if it is not what a probe sends, or if memory ran out.
bool rk_rank_log_add(rk_rank_log *log, json_t *fields, double time);

// Notes that it has failed. If the message tells of a lost peer, the rank counts as cut off.
void rk_rank_log_fail(rk_rank_log *log, const char *message, const char *location);

// The log's own terms for a ticket and a group's key in a message. A ticket of 0 stays 0.
rk_ticket rk_rank_log_ticket(const rk_rank_log *log, const json_t *number);
uint64_t rk_rank_log_group_id(const rk_rank_log *log, const char *key);

// NULL if it has none.
const rk_logged_entry *rk_rank_log_entry(const rk_rank_log *log, rk_ticket ticket);

// Once it is full, examine it, and then have it forget the older half.
bool rk_rank_log_is_full(const rk_rank_log *log);
void rk_rank_log_forget(rk_rank_log *log);
