// From the command line's options to what harness/run takes, and back to an exit code.
#pragma once

#include "harness/cli/subcommand.h"
#include "harness/run/cell_choice.h"
#include "harness/run/run_matrix.h"

rk_run_settings rk_run_settings_of(const rk_options *options);

// The cells that `run` is asked for. Close the choice whether or not this succeeds.
rk_status rk_choose_cells_by(rk_cell_choice *choice, const rk_options *options, rk_error *error);

// An `announce` that prints each cell on a line of standard output.
void rk_announce_as_json(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result);

// Success needs a cell that passed, and none that failed.
rk_exit_code rk_exit_code_of(const rk_tally *tally);

// The same, but under --installed a script that could not tell is no failure.
rk_exit_code rk_exit_code_under(const rk_options *options, const rk_tally *tally);
