// The messages of ProcessGroupNCCL's watchdog, from PyTorch 1.11 on.
#pragma once

#include "harness/diagnose/logs/log_evidence.h"

// "[E816 01:45:40.183009389 ProcessGroupNCCL.cpp:607]"
rk_message_reader rk_read_torch_header;
// "[Rank 3]"
rk_message_reader rk_read_group_rank;
// "[PG ID 2 PG GUID 9(mesh_tp) Rank 1]"
rk_message_reader rk_read_process_group;
// "WorkNCCL(SeqNum=7, OpType=ALLREDUCE, ...) ran for 600004 milliseconds before timing out"
rk_message_reader rk_read_timed_out_work;
// "last enqueued work: 9, last completed work: 6", of a failed operation or at a dump signal
rk_message_reader rk_read_work_counters;
// "Stack trace of the failed collective"
rk_message_reader rk_read_stack_title;
// "[TC][rank=1][name=0]", of the backend nccl2
rk_message_reader rk_read_nccl2_message;
// A timeout that names no operation.
rk_message_reader rk_read_bare_timeout;
// "watchdog got stuck for 480 seconds", which is such a timeout.
rk_message_reader rk_read_stuck_watchdog;

// "#2 gather_logits from /app/head.py:58". False if the line is no such frame.
bool rk_read_stack_frame(rk_log_evidence *log, const rk_log_line *line);
