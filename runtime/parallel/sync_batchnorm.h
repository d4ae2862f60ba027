// SyncBatchNorm: batch statistics shared by a group of ranks, whose batches may be unequal or
// empty. In evaluation a layer uses its running statistics and does not communicate.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/nn/module.h"

typedef struct {
    rk_tensor *mean, *variance; // f64 [C]; the variance is the biased one
    rk_tensor *count;           // f64 []: values a channel
} rk_channel_statistics;

typedef struct {
    // A rank's summary is f64 [2C + 1]: its means, its sums of squared deviations from them, and
    // its count. `summaries` has a row for each member.
    rk_status (*gather)(rk_context *ctx, rk_group *group, rk_tensor *summaries, rk_tensor *own);
    rk_channel_statistics (*merge)(rk_context *ctx, rk_tensor *summaries);
    // Turns a rank's sums of dy and of dy times the normalised input, f64 [2, C], into the group's.
    rk_status (*reduce_gradient_sums)(rk_context *ctx, rk_group *group, rk_tensor *sums);
} rk_sync_batchnorm_steps;

extern const rk_sync_batchnorm_steps rk_default_sync_batchnorm_steps;

bool rk_has_sync_batchnorm(const rk_module *root);

// Gives the tree's synchronized layers their group. In a group of one they stay local.
rk_status rk_sync_batchnorm_attach(rk_context *ctx, rk_module *root, rk_group *group,
                                   const rk_sync_batchnorm_steps *steps);
