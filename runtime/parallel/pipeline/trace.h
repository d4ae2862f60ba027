// The block calls of a step, as an engine notes them before it runs any. Every rank calls every
// block, so every rank ends up with the same graph.
#pragma once

#include "runtime/parallel/pipeline/block.h"

typedef struct {
    rk_block block;
    rk_values inputs; // in travelling order
    rk_location where;
    int64_t first_sample;
    int stage;                   // a stage is a run of consecutive calls with one owner
    bool exported[RK_MAX_PORTS]; // whether an output is needed beyond its stage

    // Filled in as the engine runs, and retained.
    rk_tensor *arrived[RK_MAX_PORTS]; // inputs from beyond the stage, as leaves
    rk_tensor *outputs[RK_MAX_PORTS]; // for the calls that take them
    rk_tensor *roots[RK_MAX_PORTS];   // the same, for the stage's own backward
    rk_tensor *output_gradients[RK_MAX_PORTS];
    rk_tensor *input_gradients[RK_MAX_PORTS];
    bool gradient_due[RK_MAX_PORTS]; // whether a gradient goes back for an input; both ends know
} rk_traced_call;

typedef struct rk_trace {
    RK_ARRAY(rk_traced_call) calls; // one microbatch after another
    int first_of_microbatch;        // of the one being noted
    int calls_each;                 // 0 until the first has ended
} rk_trace;

rk_trace *rk_trace_new(rk_context *ctx);

// Returns the call's number, from 1, for the pointers to its outputs.
int rk_trace_add(rk_context *ctx, rk_trace *trace, const rk_block *block, const rk_values *inputs,
                 rk_location where);

// Checks that `result` is one of the microbatch's outputs, and that it made the first one's calls.
rk_status rk_trace_end_microbatch(rk_context *ctx, rk_trace *trace, rk_value result);

// The call that a value comes from; NULL if it comes from outside the blocks.
rk_traced_call *rk_trace_producer(const rk_trace *trace, rk_value value);

// Whether input `index` is a tensor that comes from beyond the call's stage.
bool rk_crosses_stages(const rk_trace *trace, const rk_traced_call *call, int index);

void rk_release_ports(rk_tensor *ports[RK_MAX_PORTS]);
