// Batch normalisation of axis 1, over all the other axes. Half precision is normalised in float32,
// which the running statistics stay in.
#pragma once

#include "runtime/nn/module.h"

// A layer's state begins with these.
typedef struct {
    int64_t features;
    double epsilon, momentum;
    bool synchronized; // whether it may be given a group of ranks to share statistics with
    bool untracked;    // it keeps no running statistics, and uses the batch's in evaluation too
} rk_batchnorm_options;

// PyTorch's defaults.
#define RK_BATCHNORM_OPTIONS(count, is_synchronized)                                               \
    ((rk_batchnorm_options){                                                                       \
        .features = (count), .epsilon = 1e-5, .momentum = 0.1, .synchronized = (is_synchronized)})

// Until it is given a group (parallel/sync_batchnorm.h), a synchronized layer is a local one.
rk_module *rk_batchnorm(rk_context *ctx, rk_batchnorm_options options);

// NULL if the module is of another kind.
const rk_batchnorm_options *rk_batchnorm_options_of(const rk_module *module);

// The local forward, and the parts that any way of finding the statistics shares with it

rk_tensor *rk_batchnorm_forward(rk_context *ctx, rk_module *self, rk_tensor *x);

// Checks x, and gives the shape [C, 1, ...] that broadcasts one value a channel over it.
bool rk_batchnorm_channels(rk_context *ctx, const rk_module *self, const rk_tensor *x,
                           rk_shape *per_channel);

// Whether a batch of `count` values a channel has statistics. An empty one has none, and one of a
// single value is an error.
bool rk_batchnorm_can_track(rk_context *ctx, int64_t count);

// In training, moves any running statistics toward a batch's. Its unbiased variance is `variance`
// times `factor`.
rk_status rk_batchnorm_track(rk_context *ctx, rk_module *self, const rk_tensor *mean,
                             const rk_tensor *variance, double factor);

// Applies the layer's weight and bias, in at least float32.
rk_tensor *rk_batchnorm_affine(rk_context *ctx, rk_module *self, rk_tensor *normal,
                               rk_shape per_channel);
