// Observing the running statistics that BatchNorm has on replicas other than the first. A group is
// the data-parallel ranks that share a layer's statistics, and its leader is the lowest of them.
#pragma once

#include "harness/case/case.h"

// The leader of the group that holds a data-parallel index.
int rk_statistics_leader(const rk_batchnorm_options *options, const rk_topology *topology,
                         int index);

// The layer's buffers, as those of the group with this leader: "1.running_mean of replica 2". The
// first group's have their plain names.
void rk_observe_group_statistics(rk_context *ctx, rk_module *layer, int leader);

// Those of all layers on this rank: where it shares them with the first replica, and where not.
void rk_observe_first_group(rk_context *ctx, const rk_trainer *trainer);
void rk_observe_other_groups(rk_context *ctx, const rk_trainer *trainer);
