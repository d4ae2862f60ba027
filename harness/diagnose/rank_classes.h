// Folds the ranks that are alike, so that a diagnosis is as short for thousands as for a few.
#pragma once

#include "harness/diagnose/waits.h"

// Fills the diagnosis's `classes`, `suspects`, `waiting` and `followers`. False if memory ran out.
bool rk_fold_ranks(const rk_waits *waits);
