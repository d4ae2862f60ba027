// The runner of the reference runtime's cases. A worker plays a cell's reference and then its
// variant, and the supervisor reads what they left in the journal.
#pragma once

#include "harness/launch/runner.h"
#include "harness/launch/worker_pool.h"

// A cell's journal holds the first, or the second for each rank if that is more.
enum { RK_CELL_JOURNAL_BYTES = 256 << 20, RK_RANK_JOURNAL_BYTES = 256 << 10 };

// The worker's half.
void rk_play_cell(rk_cell cell, rk_platform *platform, rk_journal *journal);

// Plays a variant as one pass of the journal, and its restart, if a fault calls for one, as the
// next.
void rk_play_attempts(rk_play play, rk_platform *platform, rk_journal *journal, int pass);

// The variant, for ranks that are processes.
extern const rk_rank_program rk_cell_program;

// The supervisor's half. The evidence points into the journal; close it when done.
void rk_read_cell(rk_cell cell, const rk_task_end *end, rk_cell_run *run);

extern const rk_runner rk_runtime_runner;
