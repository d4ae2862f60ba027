// Why checks do not apply to a job, and what those that do leave out.
#pragma once

#include "harness/case/command_case.h"

typedef struct {
    char text[1200]; // distinct reasons, each ending in '\n'; those that do not fit are left out
} rk_reasons;

// Zeroed, every check applies in full. Each array has a check's reasons at the place of its bit.
typedef struct {
    rk_reasons whole[RK_COMMAND_CHECKS], partial[RK_COMMAND_CHECKS];
} rk_gaps;

// Each takes a set of rk_command_check. The first says that they do not apply, and the second that
// they leave a part out.
void rk_rule_out(rk_gaps *gaps, unsigned checks, const char *format, ...) RK_PRINTF(3, 4);
void rk_leave_out(rk_gaps *gaps, unsigned checks, const char *format, ...) RK_PRINTF(3, 4);

// Adds all the gaps of another. With a `context`, they leave out only a part, which that names.
void rk_add_gaps(rk_gaps *gaps, unsigned checks, const rk_gaps *more, const char *context);

// The checks that apply, in full or in part.
unsigned rk_applied_checks(const rk_gaps *gaps);

// Those of them that apply only in part.
unsigned rk_partial_checks(const rk_gaps *gaps);

// "CHECK: reason" for each reason, with "; " between.
void rk_describe_gaps(const rk_gaps *gaps, char *text, size_t size);
