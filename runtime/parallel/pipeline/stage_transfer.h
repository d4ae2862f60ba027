// Moving tensors between the stages of a traced step, on one rank or across two. Every rank makes
// each of these calls, and does its own part, if it has one.
#pragma once

#include "runtime/parallel/pipeline/pipeline.h"
#include "runtime/parallel/pipeline/trace.h"

// Brings the call's inputs from earlier stages to its owner. Each arrives as a new leaf, so that
// a stage's graph ends at its own border.
void rk_transfer_stage_inputs(rk_context *ctx, rk_pipeline *pipeline, rk_traced_call *call);

// Takes those leaves' gradients back, and adds each to that of the output it came from. An input
// that did not reach the loss is answered too, with an absent gradient, so that no holder is left
// waiting.
void rk_transfer_stage_gradients(rk_context *ctx, rk_pipeline *pipeline, rk_traced_call *call);
