// The model of both out-of-memory cases: a U-Net in miniature, whose layers share one stack of skip
// connections that lasts from call to call. The way down pushes, and the way up pops. Between the
// two lies the widest activation, so that is where memory runs out.
#pragma once

#include "harness/case/case.h"

typedef RK_ARRAY(rk_tensor *) rk_skip_stack; // retains its tensors

typedef struct {
    rk_skip_stack *skips; // the model's own name for the stack; each layer has its own
} rk_unet;

// Describes the model and its data. `forward` is the model's, with an rk_unet for its state.
void rk_unet_setup(rk_context *ctx, rk_scenario *scenario, rk_forward forward);

// Runs the layers, and then asserts that the stack is empty, as the reporter's model did.
rk_tensor *rk_unet_run_layers(rk_context *ctx, rk_module *self, rk_tensor *x);

rk_skip_stack *rk_skip_stack_new(rk_context *ctx);
void rk_skip_stack_clear(rk_skip_stack *stack);

// Shows if an attempt runs out of memory between the push and the pop.
rk_prediction rk_unet_predict(const rk_topology *topology);
