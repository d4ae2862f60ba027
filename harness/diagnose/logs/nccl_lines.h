// The lines of NCCL_DEBUG=INFO.
#pragma once

#include "harness/diagnose/logs/log_evidence.h"

// Notes a "..." where lines were cut from a paste. Says whether the line has nothing else.
bool rk_read_ellipsis(rk_log_evidence *log, const rk_log_line *line);

// "host:7300:7390 [0] NCCL INFO", and the initialization or the call that follows.
rk_message_reader rk_read_nccl_info;
// ": opCount", which may have been torn from the start of its line by another process's.
rk_message_reader rk_read_stray_call;
// "NCCL WARN"
rk_message_reader rk_read_nccl_warning;

// How many of its last collectives each handle keeps.
int rk_kept_nccl_calls(const rk_log_evidence *log);
