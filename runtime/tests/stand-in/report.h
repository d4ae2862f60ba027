// How the stand-in tells what it saw: violations, the log and the counts.
#pragma once

#include <stddef.h>

#include "runtime/tests/stand-in/counts.h"

#pragma GCC visibility push(hidden)

// For what is undefined on real hardware, or beyond the stand-in. Prints a line and aborts.
_Noreturn void rk_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Appends the process's id and this text to RANKLE_STAND_IN_LOG, if that is set.
void rk_log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

rk_stand_in_counts *rk_tally(void);

// Host memory for the stand-in's own records. Never NULL.
void *rk_zeroed(size_t bytes);

#pragma GCC visibility pop
