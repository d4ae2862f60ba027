// The settings that would capture what an undecided snapshot lacks.
#pragma once

#include "harness/diagnose/snapshot_index.h"

void rk_advise_next_time(const rk_snapshot_index *index);
