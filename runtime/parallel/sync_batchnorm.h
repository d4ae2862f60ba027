// SyncBatchNorm: batch statistics shared by a group of ranks, whose batches may be unequal or
// empty. In evaluation a layer is a local one, and does not communicate.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/nn/module.h"

// Gathering takes time and memory by the square of the members. A larger group than this pools its
// summaries into one, with two all-reduces, and `merge` gets that single row.
enum { RK_MOST_GATHERED = 256 };

typedef struct {
    rk_tensor *mean, *variance; // f64 [C]; the variance is the biased one
    rk_tensor *count;           // f64 []: values a channel
} rk_channel_statistics;

typedef struct {
    // Whether this call goes through the steps below. Otherwise the layer is a local one.
    bool (*is_shared)(const rk_module *layer);
    // A rank's summary is f64 [2C + 1]: its means, its sums of squared deviations from them, and
    // its count. `per_channel` is the shape [C, 1, ...] that broadcasts over x.
    rk_tensor *(*summarize)(rk_context *ctx, rk_tensor *x, rk_shape per_channel);
    // `summaries` has a row for each member, this rank's `own` among them.
    rk_status (*gather)(rk_context *ctx, rk_group *group, rk_tensor *summaries, rk_tensor *own);
    rk_channel_statistics (*merge)(rk_context *ctx, const rk_module *layer, rk_tensor *summaries,
                                   rk_tensor *own);
    // Turns a rank's sums of dy and of dy times the normalised input, f64 [2, C], into the group's
    // means. The counts are of values a channel: the rank's, and the group's from `merge`.
    rk_status (*average_gradient_sums)(rk_context *ctx, rk_group *group, rk_tensor *sums,
                                       int64_t own_count, const rk_tensor *count);
} rk_sync_batchnorm_steps;

extern const rk_sync_batchnorm_steps rk_default_sync_batchnorm_steps;

bool rk_has_sync_batchnorm(const rk_module *root);

// Gives the tree's synchronized layers their group. In a group of one they stay local.
rk_status rk_sync_batchnorm_attach(rk_context *ctx, rk_module *root, rk_group *group,
                                   const rk_sync_batchnorm_steps *steps);
