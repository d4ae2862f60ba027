// What `run` and `repro` share: launching a matrix, and storing each cell before it is announced.
#pragma once

#include "harness/cli/command.h"
#include "harness/pytorch/exec/exec.h"
#include "reports/summary.h"

typedef struct {
    const rk_options *options;
    rk_matrix *matrix;     // gets the pairings marked that this machine cannot take
    const char *database;  // NULL to store nothing
    int workers;           // 0 for as many as suit the platform
    bool may_lack;         // whether a platform that cannot be had gives skips, and not a failure
    bool is_untimed;       // whether commands have no limit, unless the options give one
    rk_exec_session *exec; // for commands; NULL to open one from the options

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
rk_invocation rk_invocation_of(const rk_options *options, const rk_plan *plan);

rk_exec_settings rk_exec_settings_of(const rk_options *options);

// An `announce` that prints each cell on a line of standard output.
void rk_announce_as_json(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result);

// A command's line for rk_write_replay; NULL for any other case.
const char *rk_replay_of(const rk_case *subject);

// Success needs a cell that passed, and none that failed.
rk_exit_code rk_exit_code_of(const rk_tally *tally);
