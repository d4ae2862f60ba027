// With find_unused, DDP and ZeRO agree on which parameters any rank has used in a step.
#pragma once

#include "runtime/comm/comm.h"

// `used` is [parameters], of 0 and 1: this rank's own map, and afterwards the group's. `votes` is
// i32 [parameters], as room on the device. The ledger gives the all-reduce the line `where`.
void rk_all_reduce_used_map(rk_context *ctx, rk_group *group, rk_tensor *votes, int32_t *used,
                            rk_location where);
