// Running cells: a worker plays the reference and then the variant, and the supervisor checks and
// judges what they left in the journal.
#pragma once

#include "harness/launch/platform.h"
#include "harness/launch/pool.h"
#include "harness/run/verdict.h"

// A cell's journal holds the first, or the second for each rank if that is more.
enum { RK_CELL_JOURNAL_BYTES = 256 << 20, RK_RANK_JOURNAL_BYTES = 256 << 10 };

// The worker's half.
void rk_play_cell(rk_cell cell, rk_platform *platform, rk_journal *journal);

// The variant, for ranks that are processes.
extern const rk_rank_program rk_cell_program;

// The supervisor's half. The evidence points into the journal; close it when done.
void rk_assess_cell(rk_cell cell, const rk_task_end *end, rk_evidence *evidence,
                    rk_outcome *outcome);

typedef struct {
    const rk_plan *plan;
    rk_platform platform;
    int workers;
    double timeout; // seconds a cell

    // As in rk_pool. Cells end in any order, unless there is one worker.
    rk_status (*on_cell)(void *user, rk_cell cell, const rk_evidence *evidence,
                         const rk_outcome *outcome, rk_error *error);
    rk_status (*tick)(void *user, rk_error *error);
    void *user;
} rk_launch;

rk_status rk_launch_plan(const rk_launch *launch, rk_error *error);
