// A finding, shown with the part of the record that makes it plain.
#pragma once

#include "harness/verdict/verdict.h"
#include "reports/terminal.h"

void rk_explain(const rk_terminal *terminal, const rk_job_record *job,
                const rk_examination *examination);

// What a command's cell left unchecked, and where its logs are. Nothing for any other cell.
void rk_explain_command(const rk_terminal *terminal, const rk_outcome *outcome);
