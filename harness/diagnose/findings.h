// The checks of a snapshot, in the order of their precedence. Each suspects the ranks that it
// points to, and writes the finding if there is none yet. Those that return are false if memory ran
// out.
#pragma once

#include "harness/diagnose/waits.h"

void rk_find_failures(rk_snapshot_index *index);
bool rk_find_mismatches(rk_snapshot_index *index);

// After the suspects are known: the wait that is nearest to the end of its chain, or else the
// timeouts that nothing explains.
void rk_describe_hang(const rk_waits *waits);
