// A model's tensors by their PyTorch names.
#pragma once

#include "runtime/nn/module.h"
#include "runtime/tensor/safetensors.h"

// A stored tensor on the host, as f32 if it is floating-point and as i64 if it is not.
rk_tensor *rk_load_tensor(rk_context *ctx, const rk_stored_tensor *stored);

// Checks that the file has the whole model, and loads the part that this rank has materialized.
// A tied tensor needs only one of its names; given several, the last wins, as in PyTorch.
rk_status rk_load_state(rk_context *ctx, rk_module *model, const rk_safetensors *file);

// Observes each tensor that this rank has materialized, under each of its names.
rk_status rk_observe_state(rk_context *ctx, rk_module *model, rk_role role);
