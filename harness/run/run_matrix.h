// Running a matrix: each cell is run, judged, and stored before it is announced.
#pragma once

#include "harness/plan/matrix.h"
#include "harness/run/runners.h"
#include "harness/run/settings.h"
#include "harness/run/verdict.h"
#include "reports/summary.h"

typedef struct {
    rk_run_settings settings;
    rk_matrix *matrix;    // gets the pairings marked that this machine cannot take
    const char *database; // NULL to store nothing
    rk_runners *runners;  // to keep them warm for another run; or NULL

    // Both are optional. The first gets a cell as soon as it is judged, while its evidence is at
    // hand; the second once it is committed, at most 100 ms later.
    void (*inspect)(void *user, rk_cell cell, const rk_evidence *evidence,
                    const rk_outcome *outcome);
    void (*announce)(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result);
    void *user;

    // Results.
    int64_t run_id;
    rk_tally tally;
    bool used_stand_ins;
} rk_recording;

// After an interruption, the cells that had ended are stored and announced all the same.
rk_status rk_record_run(rk_recording *recording, rk_error *error);

// For replaying a cell of this plan.
rk_invocation rk_invocation_of(const rk_run_settings *settings, const rk_plan *plan);
