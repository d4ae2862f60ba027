// SGD and AdamW, and gradient clipping, with PyTorch's arithmetic.
#pragma once

#include "runtime/nn/module.h"

typedef struct {
    enum { RK_SGD, RK_ADAMW } kind;
    double learning_rate, weight_decay;
    double momentum;          // SGD
    double betas[2], epsilon; // AdamW
} rk_optimizer_options;

// PyTorch's defaults for everything else.
rk_optimizer_options rk_sgd(double learning_rate, double momentum);
rk_optimizer_options rk_adamw(double learning_rate);

// For one parameter. The tensors are shaped like it, and NULL where the options need none.
typedef struct {
    rk_tensor *average;        // SGD's momentum, or AdamW's first moment
    rk_tensor *square_average; // AdamW's second moment
    int64_t updates;           // that AdamW has made
} rk_optimizer_state;

typedef struct {
    rk_optimizer_options options; // with the present learning rate
    rk_slot_list parameters;
    rk_optimizer_state *states; // one a parameter
} rk_optimizer;

// Takes all its device memory now, so that a step cannot run out. Borrows the list.
rk_optimizer *rk_optimizer_new(rk_context *ctx, rk_slot_list parameters,
                               rk_optimizer_options options);

// A parameter whose gradient is absent is left alone: no decay, no momentum, no count.
rk_status rk_optimizer_step(rk_context *ctx, rk_optimizer *optimizer);

void rk_set_learning_rate(rk_optimizer *optimizer, double rate);

// Makes the gradients absent, which frees them.
void rk_clear_gradients(rk_slot_list parameters);

// The sum of the squares of the gradients' elements: an f64 scalar on the rank's first device.
rk_tensor *rk_gradient_squares(rk_context *ctx, rk_slot_list parameters);

// Scales the gradients down to a norm of `limit`, given the squares of all that count toward it.
rk_status rk_clip_gradients(rk_context *ctx, rk_slot_list parameters, const rk_tensor *squares,
                            double limit);
