// Dynamic loss scaling, for float16. The loss is multiplied so that small gradients don't vanish.
// A step whose scaled gradients do not fit float16 is skipped, and the scale is halved.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/nn/module.h"

typedef struct {
    double initial_scale; // a power of two, so that scaling rounds nothing
    int growth_interval;  // the scale doubles after this many steps without an overflow
} rk_scaling;

typedef struct {
    // Whether any member overflowed. `flag` is this rank's answer, an i32 scalar on its device.
    bool (*agree)(rk_context *ctx, rk_group *group, rk_tensor *flag);
} rk_scaler_steps;

extern const rk_scaler_steps rk_default_scaler_steps;

// All that a checkpoint needs of it.
typedef struct {
    double scale;
    int good_steps; // since the scale last changed
} rk_scaler;

// Counts a step.
void rk_adjust_scale(rk_scaler *scaler, rk_scaling scaling, bool overflowed);

// Divides the gradients by the scale, and adjusts that. False if the step must be skipped, and then
// the gradients are absent. Every member of the group calls it, and may have any part of them.
bool rk_unscale(rk_context *ctx, rk_scaler *scaler, rk_slot_list parameters, rk_group *group,
                rk_scaling scaling, const rk_scaler_steps *steps);
