// The reports of ncclras, the client of NCCL's RAS subsystem.
#pragma once

#include "harness/diagnose/logs/log_evidence.h"

// "Job summary", which opens a report.
rk_message_reader rk_read_ras_title;
// "#0-0 (7c20be915d44a3e6) MISMATCH", from the closing parenthesis.
rk_message_reader rk_read_ras_communicator;

// Any other line of a report. False if it is none.
bool rk_read_ras_line(rk_log_evidence *log, const rk_log_line *line);
