// Adds what a job's logs say to a snapshot. Each function is false if memory ran out.
#pragma once

#include "harness/diagnose/logs/assembly.h"

bool rk_add_log_to_snapshot(const rk_log_evidence *log, rk_snapshot *snapshot);

// Its parts, in the order of their weight.
bool rk_add_failures(rk_assembly *assembly);
bool rk_add_watchdog_entries(rk_assembly *assembly);
bool rk_add_ras_entries(rk_assembly *assembly);
bool rk_add_nccl_entries(rk_assembly *assembly);
