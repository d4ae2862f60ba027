// Python's tracebacks, and the exceptions that end a process from C++.
#pragma once

#include "harness/diagnose/logs/log_evidence.h"

// "Traceback (most recent call last)"
rk_message_reader rk_read_traceback_title;
// "During handling of the above exception", and the like.
rk_message_reader rk_read_chain_link;
// "Exception ignored in", and what else announces a traceback that ends no process.
rk_message_reader rk_read_harmless_title;
// An exception of torch.distributed, whose traceback may have been cut from the log.
rk_message_reader rk_read_lone_exception;
// "what():" or "terminated with exception:"
rk_message_reader rk_read_native_exception;
// "Fatal Python error: Segmentation fault"
rk_message_reader rk_read_fatal_error;

// A line that has none of the markers: a frame, an exception, or a sign that its writer goes on.
void rk_read_plain_line(rk_log_evidence *log, const rk_log_line *line);
