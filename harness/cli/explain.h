// A finding, shown with the part of the record that makes it plain.
#pragma once

#include "harness/check/check.h"
#include "reports/terminal.h"

void rk_explain(const rk_terminal *terminal, const rk_job_record *job,
                const rk_examination *examination);
