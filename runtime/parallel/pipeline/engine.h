// The pipeline engine: runs a step's microbatches through the blocks, forward and backward.
//
// It cannot deadlock, whatever the graph and placement. Every rank derives the same schedule, and
// from it one order of all the step's transfers; a rank then takes its own part in that order. The
// earliest unfinished transfer is therefore first in the queues of both its ends. Collectives
// inside a block fit in the same way, as long as the ranks that share them run the same graph.
#pragma once

#include "runtime/parallel/pipeline/pipeline.h"
#include "runtime/parallel/topology.h"

typedef struct {
    rk_schedule schedule;
    int microbatches;
    bool forward_only; // evaluation: no gradients are recorded or sent

    // Calls the blocks of one microbatch, on every rank, and returns its result: in training, a
    // differentiable scalar.
    rk_value (*describe)(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user);
    // Optional. Runs on the rank that has computed a result. The tensor is borrowed, and the call
    // has a scope of its own.
    void (*on_result)(rk_context *ctx, int microbatch, rk_tensor *result, void *user);
    // Optional. Runs before this rank's last backward, after which its gradients are final.
    void (*before_last_backward)(void *user);
    void *user;
} rk_engine;

rk_status rk_run_engine(rk_context *ctx, rk_pipeline *pipeline, const rk_engine *engine);
