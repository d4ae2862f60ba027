// Runs of commands, stored without running any.
#pragma once

#include "reports/result.h"

// The first sample of a fixed variant that passed on dp=2.
rk_result rk_test_command_cell(const char *name, const char *checked, const char *not_checked);

// Adds a complete run to the database. Its cases all have this replay line.
void rk_test_store_run(const char *path, const rk_result *results, int count, const char *replay);

// Gives the cells of this case and run one more warning, with the message "KIND <seen>.".
void rk_test_add_warning(const char *path, int run, const char *name, const char *kind);
