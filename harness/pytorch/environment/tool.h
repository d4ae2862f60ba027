// Running a program that is no job, such as uv, to its end.
#pragma once

#include "harness/pytorch/exec/job.h"

#define RK_TOOL_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *const *words;
    const char *const *variables; // NAME=VALUE, up to a NULL; or NULL
    const char *folder;           // NULL for a temporary one, where no project's settings apply
    double timeout;               // 0 for none
} rk_tool;

// The file that the latest tool has printed to.
rk_path rk_tool_output(const rk_job_host *host);

// RK_INVALID if it cannot be started, or fails, and then the message has its last words.
// RK_UNSUPPORTED if it runs out of time. No process of it outlives the call.
rk_status rk_run_tool(rk_job_host *host, rk_tool tool, rk_error *error);

// Whether a signal has asked Rankle to stop, within these milliseconds.
bool rk_is_interrupted(const rk_job_host *host, int milliseconds);
