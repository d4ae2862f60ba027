// Jobs in the Chrome trace format, which Perfetto opens. A job is a process, in which each rank has
// one track for its steps and one for its queue.
#pragma once

#include "harness/check/check.h"
#include "runtime/base/file.h"

// Zeroed, it takes nothing.
typedef struct {
    rk_replacement file;
    int jobs;
    int64_t events;
} rk_trace_file;

// With a NULL path it stays zeroed.
rk_status rk_trace_file_open(rk_trace_file *trace, const char *path, rk_error *error);

// Times count from the job's start. Hosts have clocks of their own, so with `on_several_hosts` they
// count from each rank's.
void rk_trace_file_add(rk_trace_file *trace, const char *title, const rk_job_record *job,
                       const rk_finding *finding, bool on_several_hosts);

// Puts the file in place, unless it has no job. Returns `status` if that is a failure, and then
// leaves `error` alone.
rk_status rk_trace_file_close(rk_trace_file *trace, rk_status status, rk_error *error);
