// Calling blocks across a group of ranks.
//
// Without an engine a call happens at once: holders send, and the owner receives and computes.
// That suits evaluation, but no gradient would find its way back. Under an engine (engine.h) a
// call is only noted, returns pointers on every rank, and runs when the schedule reaches it.
#pragma once

#include "runtime/parallel/pipeline/exchange.h"
#include "runtime/parallel/pipeline/wire.h"

typedef struct rk_pipeline rk_pipeline;

typedef struct {
    // Puts a call's inputs in the order in which they travel.
    void (*order_inputs)(const rk_pipeline *pipeline, rk_values *inputs);
    // Runs before an engine waits for activations.
    rk_status (*before_receive)(rk_context *ctx, rk_wire *wire);
    // Which of a stage's microbatches goes backward next: 0 is the oldest that is waiting.
    int (*next_backward)(int waiting);
    // Runs at both ends when a differentiable tensor has crossed ranks without an engine.
    rk_status (*on_severed_gradient)(rk_context *ctx, const char *input);
    // Whether the ranks can share the layers out in chunks of `chunk_layers`, with none left over.
    bool (*chunks_fit)(int layers, int ranks, int chunk_layers);
} rk_pipeline_steps;

extern const rk_pipeline_steps rk_default_pipeline_steps;

struct rk_pipeline {
    rk_group *group;
    rk_pipeline_steps steps;
    rk_wire wire;
    rk_lane_history lanes[RK_LANES]; // the ring engine's, kept from step to step
    struct rk_trace *trace;          // where calls are noted while an engine runs; otherwise NULL
};

rk_pipeline *rk_pipeline_new(rk_context *ctx, rk_group *group, const rk_pipeline_steps *steps);

// Returns the outputs in their declared order. The ledger gives its transfers the caller's line.
#define rk_call_block(ctx, pipeline, block, inputs)                                                \
    rk_call_block_at(ctx, pipeline, block, inputs, RK_HERE)
rk_values rk_call_block_at(rk_context *ctx, rk_pipeline *pipeline, const rk_block *block,
                           rk_values inputs, rk_location where);

// The tensor on `holder`, and a pointer to it on every other rank.
rk_value rk_held_by(const rk_pipeline *pipeline, int holder, rk_tensor *tensor);

// The rank that has a value: this one, unless the value is a pointer.
int rk_holder_of(const rk_pipeline *pipeline, rk_value value);
