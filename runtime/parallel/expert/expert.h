// Expert parallelism, as the trainer sees it. The ranks of an `ep` group each hold an equal run of
// every mixture layer's experts. All else is replicated over them, as over any data-parallel ranks.
#pragma once

#include "runtime/parallel/expert/mixture.h"

typedef struct rk_expert_parallel {
    const rk_grid *grid;
    rk_expert_steps steps;
    rk_module_list layers;  // every mixture of the model, on any pipeline stage
    rk_hybrid_groups zero;  // ZeRO's groups for the experts, which lie within their replicas
    bool is_sharded;        // whether there is ZeRO
    rk_slot_list counted;   // the masters of experts that this rank adds to a global norm
    int64_t sequences;      // in this step's global batch; counted only for an auxiliary loss
    double sequence_weight; // of one sequence's loss on this rank, with the loss scale
} rk_expert_parallel;

// Why the model's mixture layers cannot run on the topology, or an empty text.
rk_label rk_obstacle_to_experts(const rk_module *model, const rk_topology *topology);

// Cuts the experts of a model that is not yet materialized: among the `ep` ranks, and by hidden
// features among the `tp` ranks if those divide evenly. Borrows the grid.
rk_expert_parallel *rk_expert_parallel_new(rk_context *ctx, rk_module *model, const rk_grid *grid,
                                           bool is_sharded, const rk_expert_steps *steps);

// Whether the module is a mixture whose experts are cut among the `tp` ranks.
bool rk_has_cut_experts(const rk_module *module);

// Before a step's passes, in which this rank has `sequences` rows and scales its loss so.
rk_status rk_experts_begin_step(rk_context *ctx, rk_expert_parallel *parallel, int64_t sequences,
                                double loss_scale);

// Before each attempt at the passes.
rk_status rk_experts_clear_tallies(rk_context *ctx, const rk_expert_parallel *parallel);

// After the passes: completes each layer's "aux_loss", and moves its routing bias.
rk_status rk_experts_balance(rk_context *ctx, const rk_expert_parallel *parallel);

// DDP and ZeRO leave an expert's gradient averaged over its replicas. This makes it the average
// over all ranks whose tokens it has served.
rk_status rk_experts_finish_gradients(rk_context *ctx, const rk_expert_parallel *parallel,
                                      rk_slot_list masters);

// Adds to `squares` those of the experts' gradients. Afterwards a sum over the grid's `norm` groups
// counts each of their elements once.
rk_status rk_experts_add_squares(rk_context *ctx, const rk_expert_parallel *parallel,
                                 rk_tensor *squares);
