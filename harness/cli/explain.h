// A finding, shown with the part of the record that makes it plain.
#pragma once

#include "harness/run/verdict.h"
#include "reports/terminal.h"

void rk_explain(const rk_terminal *terminal, const rk_job_record *job,
                const rk_examination *examination);

// A command's warnings, what it left unchecked, and where its logs are. Nothing for any other cell.
void rk_explain_command(const rk_terminal *terminal, const rk_outcome *outcome);

// A few words on a cell that was not skipped, in a colour that the caller ends. `clean` is the
// phrase for one without a finding, which for a command comes with the checks that applied.
void rk_print_headline(const rk_terminal *terminal, const rk_outcome *outcome, const char *clean);
