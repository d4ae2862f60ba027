// A job's log that a test fills with the probe's messages, and the alarms that follow.
#pragma once

#include "harness/pytorch/exec/job_log.h"
#include "reports/tests/support.h"

rk_job_log rk_test_job_log(int world_size);

// The message is JSON with ' for ". False if the log refuses it.
bool rk_test_tell(rk_job_log *log, int rank, const char *format, ...) RK_PRINTF(3, 4);
#define TELL(...) assert_true(rk_test_tell(__VA_ARGS__))

// A number as the probe's `as_hex` writes it.
rk_label rk_test_hex(double value);

// Examines the log. NULL if it has no such warning.
const rk_finding *rk_test_warning(rk_job_log *log, rk_finding_kind kind);

// What the check says that the job lacks, or "".
const char *rk_test_lack(const rk_job_log *log, const rk_job_check *check);
