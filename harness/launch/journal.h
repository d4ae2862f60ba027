// A worker's events, appended to memory that it shares with the supervisor. So whatever a rank
// published is still there after a crash or a kill.
//
// A task may run several jobs in turn, which the journal numbers as passes.
#pragma once

#include "harness/check/record.h"

typedef struct rk_journal rk_journal;

// Shared with any process forked later. Only the bytes that get written take memory.
rk_status rk_journal_open(rk_journal **journal, size_t capacity, rk_error *error);
void rk_journal_close(rk_journal *journal);
void rk_journal_clear(rk_journal *journal);

#define RK_ALL_EVENTS (~0U)
#define RK_EVENT_BIT(kind) (1U << (kind))

// Starts a pass that keeps the events of these kinds.
rk_recorder rk_journal_begin(rk_journal *journal, int pass, unsigned kinds);

// Notes why the pass could not be launched.
void rk_journal_abandon(rk_journal *journal, const rk_error *error);

// Files each pass's events in its record, which must be open, and gives `interruption` to the pass
// that was under way. The records point into the journal. Fails if the journal is damaged or
// was abandoned; or if it overflowed, unless the task was interrupted anyway.
rk_status rk_journal_read(const rk_journal *journal, rk_job_record *const *records, int passes,
                          rk_interruption interruption, rk_error *error);
