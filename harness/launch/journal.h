// A worker's events, appended to memory that it shares with the supervisor. So whatever a rank
// published is still there after a crash or a kill.
//
// A task may run several jobs in turn, which the journal numbers as passes.
#pragma once

#include "harness/check/job_record.h"

typedef struct rk_journal rk_journal;

// Shared with any process forked later. Only the bytes that get written take memory.
rk_status rk_journal_open(rk_journal **journal, size_t capacity, rk_error *error);
void rk_journal_close(rk_journal *journal);
void rk_journal_clear(rk_journal *journal);

#define RK_ALL_EVENTS (~0U)
#define RK_EVENT_BIT(kind) (1U << (kind))

// Starts a pass that keeps the events of these kinds.
rk_recorder rk_journal_begin(rk_journal *journal, int pass, unsigned kinds);

// For the rest of the pass, an event that says what a recent one said takes no room for that. So
// the equal tensors and ledger entries of many ranks are kept once. Such frames cannot be moved.
void rk_journal_fold_repeats(rk_journal *journal);

// Notes why the pass could not be carried out, and whether any later one could.
typedef enum { RK_ENDS_THE_TASK, RK_ENDS_THE_WORKER, RK_ENDS_THE_RUN } rk_severity;
void rk_journal_abandon(rk_journal *journal, const rk_error *error, rk_severity severity);

bool rk_journal_ends_the_worker(const rk_journal *journal);

// The reason, if the journal was abandoned with RK_ENDS_THE_RUN; otherwise RK_OK.
rk_status rk_journal_check_run(const rk_journal *journal, rk_error *error);

// Files each pass's events in its record, which must be open, and gives `interruption` to the pass
// that was under way. The records point into the journal. Fails if the journal is damaged or
// was abandoned; or if it overflowed, unless the task was interrupted anyway.
rk_status rk_journal_read(const rk_journal *journal, rk_job_record *const *records, int passes,
                          rk_interruption interruption, rk_error *error);

// The last pass that was begun.
int rk_journal_pass(const rk_journal *journal);

// For the writer: whether the journal is whole, and its last pass ran its course and has an event
// of this kind.
bool rk_journal_ended_with(const rk_journal *journal, rk_event_kind kind);

// For a pass whose ranks are other processes, each with a journal of its own

size_t rk_journal_capacity(const rk_journal *journal);

// The whole frames that have been written from byte `first` on, and their arrival elsewhere.
const void *rk_journal_frames_from(const rk_journal *journal, size_t first, size_t *size);
void rk_journal_add_frames(rk_journal *journal, const void *frames, size_t size);
bool rk_journal_has_overflowed(const rk_journal *journal);
void rk_journal_mark_overflow(rk_journal *journal);

// Files the events so far of the pass that is under way.
rk_status rk_journal_read_current(const rk_journal *journal, rk_job_record *record,
                                  rk_error *error);

// From here to the task's end the worker enforces the time limit, and runs no rank itself.
void rk_journal_keep_own_time(rk_journal *journal);
bool rk_journal_keeps_own_time(const rk_journal *journal);

// What cut the pass short, as the worker saw it.
void rk_journal_interrupt(rk_journal *journal, rk_interruption interruption);

// Seconds that were not the task's own, such as a launch, and their total. They count toward no
// limit.
void rk_journal_add_untimed_seconds(rk_journal *journal, double seconds);
double rk_journal_untimed_seconds(const rk_journal *journal);
