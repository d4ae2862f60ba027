// Checkpoints: all that training needs to go on, as whole tensors that show no trace of a topology.
// On the topology that saved it, training resumes with the bits of an unbroken run.
#pragma once

#include "runtime/nn/module.h"
#include "runtime/train/checkpoint/content.h"
#include "runtime/train/sampler.h"

typedef struct rk_trainer rk_trainer;

// In the order in which they run.
typedef struct {
    // The whole of a master, or of the optimizer's state for it, on the host.
    rk_tensor *(*join)(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                       const rk_tensor *part);
    // Gives the checkpoint's parameters and buffers to the masters, and to the model.
    rk_status (*load_weights)(rk_context *ctx, rk_trainer *trainer,
                              const rk_checkpoint *checkpoint);
    // This rank's part of the optimizer's state for a parameter.
    rk_tensor *(*cut_state)(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                            rk_tensor *whole);
    // Takes a new sampler to where the saved one stood.
    void (*place_sampler)(rk_sampler *sampler, rk_sampler_state saved);
} rk_checkpoint_steps;

extern const rk_checkpoint_steps rk_default_checkpoint_steps;

// Between two steps. Every rank calls it, and gets the same. The sampler is optional.
rk_checkpoint *rk_save(rk_context *ctx, const rk_trainer *trainer, const rk_sampler *sampler);

// For a trainer of the same model, optimizer and seed, on any topology; anything else is
// RK_INVALID. It communicates only under ZeRO.
rk_status rk_resume(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                    const rk_checkpoint *checkpoint);

// Only the parameters and buffers, as for fine-tuning. Then only the model must be the same.
rk_status rk_load_weights(rk_context *ctx, rk_trainer *trainer, const rk_checkpoint *checkpoint);
