// A pointer from a finding in the user's own job to a case like it. It comes after the verdict, so
// the checks know no case.
#pragma once

#include "harness/check/finding.h"

// Prints an empty line and a line that names a built-in case, if one of a like kind fits the
// finding's words strongly. Otherwise, and if the search fails, it prints nothing.
void rk_print_known_bug(const rk_finding *finding, int indent);
