// The ring engine: a pipeline in Megatron's style, for a chain of layers. Unlike engine.h it knows
// nothing of the other ranks' work. Each rank follows its own table, and between two ticks makes
// one exchange with its neighbours: it sends what it has just computed, and receives what it needs
// next. Both ends of a transfer come to it between the same two ticks, so none can deadlock.
//
// Every microbatch may have a shape of its own.
#pragma once

#include "runtime/parallel/accumulate.h"
#include "runtime/parallel/pipeline/graph.h"
#include "runtime/parallel/pipeline/table.h"

typedef struct {
    rk_warm_up_rule warm_up;
    rk_exchange_steps exchange;
    // Whether the rank's gradients are final in the backward at this index, and may be reduced.
    bool (*is_final)(const rk_table *table, int index);
    // Optional. Reshapes a microbatch before the model or the loss sees it.
    rk_batch (*collate)(rk_context *ctx, rk_batch microbatch);
    // Optional. Runs as soon as the send of a stage's output has been posted.
    rk_status (*release_output)(rk_context *ctx, rk_tensor *output, rk_ticket send);
} rk_ring_steps;

extern const rk_ring_steps rk_default_ring_steps;

// A `collate` for inputs [rows, length, ...] and i64 targets [rows, length]. It cuts off the last
// positions if no row has a target there, so the model must not look ahead.
rk_batch rk_trim_padding(rk_context *ctx, rk_batch microbatch);

// A `release_output` that saves memory: backward starts from the output's history, not its values.
// A stage's last operation must not be one that saves its result, as tanh does.
rk_status rk_free_once_sent(rk_context *ctx, rk_tensor *output, rk_ticket send);

typedef struct {
    rk_schedule schedule;
    rk_batch batch; // the same on every rank of the ring
    int microbatches;
    rk_ring_steps steps;

    // Runs on the last stage, and returns a differentiable scalar.
    rk_tensor *(*loss)(rk_context *ctx, rk_tensor *output, rk_tensor *targets, void *user);
    void (*before_final_backward)(void *user); // optional
    void *user;
} rk_ring;

// Accumulates the gradients of a placed graph, which must be a chain.
rk_status rk_run_ring(rk_context *ctx, const rk_graph *graph, const rk_ring *ring);
