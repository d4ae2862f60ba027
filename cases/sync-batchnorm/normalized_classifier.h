// The model of the SyncBatchNorm cases: a classifier whose layer "1" normalises 3 channels, with 4
// values a channel in each row, and has a trainable layer before it.
#pragma once

#include "harness/case/case.h"

// With PyTorch's default layer, or with the one that `options` describe.
void rk_classifier_setup(rk_context *ctx, rk_scenario *scenario);
void rk_classifier_setup_with(rk_context *ctx, rk_scenario *scenario, rk_batchnorm_options options);

// Whether, in some microbatch, the members of a group have unequal rows. Only the groups whose
// lowest data-parallel index is below `leaders` count.
bool rk_has_uneven_peers(const rk_topology *topology, int leaders);

// Whether some group has several members. In a group of one, the layer is a plain BatchNorm.
bool rk_shares_statistics(const rk_topology *topology);

#define RK_NO_SHARED_STATISTICS "each rank is alone in its group, so the layer is a plain BatchNorm"
