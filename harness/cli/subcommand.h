// The commands, one file each.
#pragma once

#include "harness/cli/options.h"

typedef enum {
    RK_EXIT_AS_EXPECTED = 0,
    RK_EXIT_FAILED = 1, // a cell failed, or training did
    RK_EXIT_BAD_INPUT = 2,
    RK_EXIT_UNAVAILABLE = 3, // the machine lacks what was asked for, or no cell ran
} rk_exit_code;

typedef struct {
    const char *name;
    const char *operands; // as the usage line shows them; NULL for none
    const char *summary, *description, *examples;
    rk_option options;

    // Either fails with an error, which decides the exit code, or sets the code itself.
    rk_status (*run)(const rk_options *options, rk_exit_code *code, rk_error *error);
} rk_command;

extern const rk_command rk_list_command, rk_repro_command, rk_run_command, rk_shrink_command,
    rk_exec_command, rk_compare_command, rk_report_command, rk_merge_command, rk_train_command,
    rk_diagnose_command, rk_doctor_command;
