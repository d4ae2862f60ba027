// Each series' median time in the runs up to the report's own.
#pragma once

#include "reports/formats/report.h"

// Appends {id, started_at} to `runs`, oldest first, and for each of them a number or null to the
// "history" of every item of `series`. False, with the store's problem set.
bool rk_load_history(const rk_report *report, json_t *runs, json_t *series);
