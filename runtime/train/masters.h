// A trainer's masters: what its optimizer owns, in float32. In plain training they are the
// parameters themselves. In low precision they are copies, and under ZeRO flat shards.
//
// This is also the one way between what a rank holds of a tensor and the whole of it.
#pragma once

#include "runtime/train/trainer.h"

// For rk_trainer_new. Leaves the model's parameters in the topology's dtype.
void rk_make_masters(rk_context *ctx, rk_trainer *trainer);

// Gives the masters the parameters' gradients, once those have been reduced.
void rk_pass_gradients_to_masters(rk_trainer *trainer);

// Makes the weights that forward uses follow the masters. It is collective.
rk_status rk_publish_masters(rk_context *ctx, rk_trainer *trainer);

// The slot's master; or for a buffer or a frozen parameter, the slot itself. Under ZeRO's stage 3 a
// frozen parameter has a master too, which is in no optimizer.
rk_slot *rk_master_of(const rk_trainer *trainer, rk_slot *slot);

// The whole of a tensor that is laid out like the slot's master, on the host: the master itself,
// its gradient, or the optimizer's state for it. NULL for NULL. Every rank that holds the slot must
// call it, in the same order.
rk_tensor *rk_whole_of(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                       const rk_tensor *part);

// The way back, which takes no communication. The result is on the device of `whole`.
rk_tensor *rk_part_of(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot, rk_tensor *whole);

// Observes the whole of each parameter or buffer that the rank holds, if it `publishes`. Every rank
// must call it.
rk_status rk_observe_wholes(rk_context *ctx, const rk_trainer *trainer, rk_role role,
                            bool publishes);
