// A cell's communication around its finding, as JSON for the report's page. It has no clock times,
// so cells that did the same have the same timeline. docs/database.md gives its fields.
#pragma once

#include "harness/check/check.h"

// The caller frees it. NULL if no rank had begun, or memory ran out.
char *rk_timeline_of(const rk_job_record *job, const rk_finding *finding);
