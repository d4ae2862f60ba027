// Whether a running job can still move, judged from its ledgers and not from the clock. So a slow
// rank is never taken for a deadlock, and a deadlock needs no timeout. This only decides when to
// stop the job; deadlock.c explains the waits afterwards.
#pragma once

#include "harness/check/job_record.h"

// Whether the rank's last event says that it waits for something that has not ended since.
bool rk_is_waiting(const rk_job_record *job, int rank);

// Whether some ranks wait, all the others have ended, and nothing that is waited for can end.
//
// Each rank's events may lag by any amount. An operation that has in truth ended was reached by all
// its sides, and the earliest such operation shows as reached in the record, unless one of them
// shows as running. Either way the answer is no.
bool rk_is_deadlocked(const rk_job_record *job, int64_t eager);
