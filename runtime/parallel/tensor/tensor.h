// Tensor parallelism: the ranks of a group divide each layer's weights, see the same rows, and
// compute one and the same loss. With sequence parallelism they also divide the positions between
// those layers. docs/architecture.md says which layer is cut how.
#pragma once

#include "runtime/nn/loss.h"
#include "runtime/nn/module.h"
#include "runtime/parallel/collectives.h"

// What each rank has of an activation [batch, length, ..., features].
typedef enum {
    RK_WHOLE,
    RK_BY_POSITIONS, // an equal part of axis 1
    RK_BY_FEATURES,  // an equal part of the last axis
} rk_layout;

typedef struct {
    // A row-parallel layer's output, in this layout, from the rank's partial product. The bias is
    // whole, or NULL.
    rk_tensor *(*finish_row)(rk_context *ctx, rk_group *group, rk_tensor *product, rk_tensor *bias,
                             rk_layout layout);
    // Sets `partial_gradient` on the whole parameters of a layer that sees only some positions.
    void (*mark_partial)(rk_module *layer);
    // Each position's mean logit [..., 1] over the vocabulary, from the rank's part of the logits.
    rk_tensor *(*mean_logit)(rk_context *ctx, rk_group *group, rk_tensor *logits);
} rk_tensor_steps;

extern const rk_tensor_steps rk_default_tensor_steps;

typedef struct rk_tensor_parallel rk_tensor_parallel;

// Cuts the slots of a model that is not yet materialized, and takes over its layers' forwards.
// A layer that cannot be cut evenly stays replicated. Nothing is cut unless `model` is a sequence.
rk_tensor_parallel *rk_tensor_parallel_new(rk_context *ctx, rk_module *model, rk_group *group,
                                           bool by_positions, const rk_tensor_steps *steps);

// Chooses the activations' layouts for the calls that follow, until their gradients have been
// summed. Every pipeline stage must pass the same. `input` is the shape of the model's input, but
// for its rows; a scalar's if it varies, and then positions are not divided. The output is whole,
// unless it is `for_cross_entropy` and the last layer is cut by classes.
void rk_choose_layouts(rk_tensor_parallel *parallel, rk_shape input, bool for_cross_entropy);

// rk_smoothed_loss_sum of the model's output, in the layout that it has.
rk_tensor *rk_tensor_parallel_loss(rk_context *ctx, const rk_tensor_parallel *parallel,
                                   rk_loss loss, double smoothing, rk_tensor *output,
                                   rk_tensor *targets);

// Completes the partial gradients, in one all-reduce. `holders` has, for each parameter, the slot
// that holds its gradient or this rank's shard of it.
rk_status rk_sum_partial_gradients(rk_context *ctx, rk_group *group, rk_slot_list parameters,
                                   rk_slot_list holders);

// A copy of the whole tensor, on the host, from each member's part: rk_cut_part's inverse. It is a
// collective if there is a cut.
rk_tensor *rk_gather_parts(rk_context *ctx, rk_group *group, rk_tensor_cut cut,
                           const rk_tensor *part);

// For writing steps

// What a layer that takes any positions with all their features, as LayerNorm does, is given now.
rk_layout rk_input_layout(const rk_module *layer);

// The sum of the members' tensors: whole, or by positions.
rk_tensor *rk_sum_into_layout(rk_context *ctx, rk_group *group, rk_tensor *partial,
                              rk_layout layout);
