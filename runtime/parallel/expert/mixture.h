// A mixture of experts, which a trainer spreads over its `ep` ranks. docs/experts.md defines it.
//
// A router scores each token, and the token chooses its `top_k` experts. It is dispatched to the
// ranks that hold them, and their outputs come back to be combined by the scores. Capacity and the
// auxiliary loss are per sequence, which is a row of the input, so no topology changes them.
#pragma once

#include "runtime/nn/module.h"
#include "runtime/parallel/topology.h"

typedef struct {
    int64_t dim, hidden; // of each expert, which is a gated MLP without biases
    int experts, top_k;
    bool normalize; // whether the scores of a token's experts are rescaled to add up to 1

    // Each of these is off at 0.
    double capacity_factor; // an expert's most tokens from one sequence, over an even share
    double aux_loss_weight;
    double bias_rate; // how far a step moves each expert's routing bias
} rk_mixture_options;

// [sequences, ..., dim] to the same shape. The child "router" has a "weight" [experts, dim], and
// "experts" has "gate_up" [experts, 2 hidden, dim] and "down" [experts, dim, hidden]. With their
// options come the buffer "aux_loss", and the buffer "expert_bias" with the tally "expert_tokens".
rk_module *rk_mixture(rk_context *ctx, rk_mixture_options options);

// NULL for any other layer.
const rk_mixture_options *rk_mixture_options_of(const rk_module *module);

// One forward of the layer on one rank.
typedef struct {
    rk_module *layer;
    const rk_mixture_options *options;
    rk_group *ep;
    rk_group *tp;      // the ranks that cut each expert's hidden features; one, if none do
    bool by_positions; // whether the input is this rank's part of the positions, as under `sp`

    // The tokens to route are [sequences, positions], with the positions of all of `tp`. Under `cp`
    // those may be a piece: see the layer's `sequence_cut`.
    int64_t sequences, positions;
    int64_t *choices;   // [sequences, positions, top_k], once made: experts, the best first
    double loss_weight; // of one sequence's auxiliary loss in what backward differentiates
} rk_mixture_call;

// In the order in which they run.
typedef struct {
    // The router's logits for the tokens to route, from those for the input. The outputs that they
    // will weigh are partial sums over `tp`, and so is their gradient.
    rk_tensor *(*share_logits)(rk_context *ctx, const rk_mixture_call *call, rk_tensor *logits);
    // Fills in the choices from the scores [sequences, positions, experts], which include the bias.
    // Of two equal scores, the lower expert's wins.
    void (*choose)(rk_context *ctx, const rk_mixture_call *call, const double *scores);
    // With a capacity, the splits are equal. Given the rows that this rank needs for each expert,
    // returns those that every rank of the group will send.
    int64_t (*agree_on_capacity)(rk_context *ctx, rk_group *ep, int64_t rows);
    // x [rows, dim] has `rows_each[e]` rows for each of the rank's experts in turn. Any of those
    // may be 0, and every weight still gets a gradient.
    rk_tensor *(*run_experts)(rk_context *ctx, rk_module *experts, rk_tensor *x,
                              const int64_t *rows_each);
    // [sequences, positions, dim], from outputs [sequences, positions, top_k, dim] and scores
    // [sequences, positions, top_k, 1]. The results of the `tp` ranks are then summed.
    rk_tensor *(*combine)(rk_context *ctx, const rk_mixture_call *call, rk_tensor *outputs,
                          rk_tensor *scores);
    // In training, these two get the auxiliary loss: a sum over the sequences, of which the input's
    // positions give their part. The first adds it to the buffer "aux_loss". The second returns y,
    // whose backward will also be that of the loss.
    rk_status (*record_loss)(rk_context *ctx, const rk_mixture_call *call, const rk_tensor *loss);
    rk_tensor *(*attach_loss)(rk_context *ctx, const rk_mixture_call *call, rk_tensor *y,
                              rk_tensor *loss);

    // What an expert's gradient is divided by, once it has been summed over the expert's replicas.
    int (*gradient_divisor)(const rk_grid *grid);
    // After a step's passes: sums the tokens [experts] that chose each expert over all ranks,
    rk_status (*sum_tallies)(rk_context *ctx, const rk_grid *grid, rk_tensor *tally);
    // and then adds `change` [experts] to the routing bias.
    rk_status (*update_bias)(rk_context *ctx, rk_slot *bias, const rk_tensor *change);
} rk_expert_steps;

extern const rk_expert_steps rk_default_expert_steps;
