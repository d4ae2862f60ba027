// What a topology's keys for failures ask for.
#pragma once

#include "runtime/train/failures/recovery.h"

rk_saving rk_saving_of(const rk_topology *topology);
rk_fault rk_fault_of(const rk_topology *topology);

// The topology itself, unless its `restart` names another `dp`.
rk_topology rk_restarted_topology(const rk_topology *topology);

// The larger of the worlds before and after a restart.
int rk_most_ranks(const rk_topology *topology);
